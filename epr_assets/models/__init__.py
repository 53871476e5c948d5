"""Loading models and tokenizers, and choosing the device and precision that they run in."""
