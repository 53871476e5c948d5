"""A method is one way of choosing examples. `table.py` lists them all."""
