"""Learn which few-shot examples help a language model, and retrieve them."""
