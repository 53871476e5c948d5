"""This package turns stored evaluations into an HTML page and a CSV file."""
