"""Learn which few-shot examples help a language model, and retrieve them."""

from typing import TYPE_CHECKING

from epr_assets.errors import EprError

if TYPE_CHECKING:
    from epr_assets.retriever import PromptRetriever

__all__ = ["EprError", "PromptRetriever"]


def __getattr__(name: str) -> object:
    # Imported on first use, so that the command can set NumPy's threads before NumPy is loaded.
    if name == "PromptRetriever":
        from epr_assets.retriever import PromptRetriever

        return PromptRetriever
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
