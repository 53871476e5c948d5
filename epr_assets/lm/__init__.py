"""Language models that score and answer, and the prompts that they read."""
