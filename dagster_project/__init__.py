"""This package defines the Dagster assets over `epr_assets`, and the `epr` command."""
