"""Readers of the tables that people bring: CSV and its relatives, JSON, Parquet and Excel."""
