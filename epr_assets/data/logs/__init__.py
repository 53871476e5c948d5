"""Readers of logs: each producer's requests and replies become conversations of OpenAI-style turns."""
