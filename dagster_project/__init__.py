"""Dagster definitions over `epr_assets`, and the `epr` command."""
