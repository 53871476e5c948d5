"""Learn which few-shot examples help a language model, and retrieve them."""

from epr_assets.errors import EprError
from epr_assets.retriever import PromptRetriever

__all__ = ["EprError", "PromptRetriever"]
