"""Metrics, intervals and analyses of predictions."""
