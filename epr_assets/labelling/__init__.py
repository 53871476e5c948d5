"""This package finds candidates, and turns their scores into something that an encoder can learn from."""
