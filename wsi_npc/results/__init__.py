"""A results folder: its schema, its exports and its worklist."""
