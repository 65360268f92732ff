"""The local slide viewer."""
