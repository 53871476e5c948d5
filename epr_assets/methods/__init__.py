"""The ways of choosing examples that are compared."""
