"""This is all that an application needs to choose examples and write a prompt. Evaluation uses the same code."""
