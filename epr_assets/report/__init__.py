"""Reads stored evaluations, and turns them into advice, tables and the HTML report."""
