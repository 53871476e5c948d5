"""This package trains encoders. It needs neither Dagster nor MLflow."""
