"""LMs behind an OpenAI-compatible server."""
