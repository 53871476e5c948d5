"""`epr serve` offers retrievers over HTTP, and stands between an application and its chat model."""
