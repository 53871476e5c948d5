"""This package judges predictions, compares methods, and decides which model is served."""
