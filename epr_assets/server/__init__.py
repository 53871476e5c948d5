"""The HTTP server of `epr serve` and of an export: retrieval routes, corrections, and a proxy to a chat model."""
