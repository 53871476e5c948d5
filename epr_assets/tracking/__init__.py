"""This package logs results to MLflow, and keeps retrievers in its model registry."""
