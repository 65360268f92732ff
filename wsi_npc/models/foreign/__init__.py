"""Other people's models, turned into the graph that ours have."""
