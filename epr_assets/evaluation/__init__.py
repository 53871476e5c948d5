"""Metrics, statistics and analyses: judges predictions, and compares methods."""
