"""Models × splits × seeds × folds, from one file."""
