"""Datasets: the built-in ones, users' tables and logs, and their splits."""
