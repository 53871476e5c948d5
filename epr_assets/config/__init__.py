"""Settings: their schema, the profiles, and epr.toml."""
