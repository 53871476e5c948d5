"""This package turns each step into an operator with properties, references and words, for LF-EM to compare."""
