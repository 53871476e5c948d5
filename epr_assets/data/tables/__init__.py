"""This package reads the tables that people bring as text, and writes CSV files for their spreadsheets."""
