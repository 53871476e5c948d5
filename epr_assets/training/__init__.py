"""The dual encoder and its training."""
