"""This package tags a decomposition's steps, breaks them into small nodes and orders those, for NEM to compare."""
