"""The language models that score pairs and answer prompts, behind one interface and one cache."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from epr_assets.lm.local.lm import LocalLM

__all__ = ["LocalLM"]


def __getattr__(name: str) -> object:
    # Imported on first use, because torch takes seconds to load.
    if name == "LocalLM":
        from epr_assets.lm.local.lm import LocalLM

        return LocalLM
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
