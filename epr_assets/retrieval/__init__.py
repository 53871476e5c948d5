"""Finding pool examples for an input."""
