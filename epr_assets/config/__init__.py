"""This package reads epr.toml, the profiles and --set, and checks them against the settings that steps ask for."""
