"""Re-exports the served LM's cache."""

from epr_assets.lm.cache import CachedServedLM

__all__ = ["CachedServedLM"]
