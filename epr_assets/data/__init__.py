"""This package reads examples from benchmarks and from users' files, and splits them."""
