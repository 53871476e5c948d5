"""These helpers surround every call that loads a model from the Hugging Face Hub or from a folder."""

from collections.abc import Iterator
from contextlib import contextmanager

from epr_assets.errors import EprError


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Turn a failure to load a model into a message. The libraries involved share no error class."""
    try:
        yield
    except (EprError, MemoryError):
        raise
    except Exception as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise EprError(
            f"Cannot load the model {name!r}: {cause}\n"
            "Check the name and the network, set HF_TOKEN for a gated model, or give the path of a model's folder."
        ) from error


@contextmanager
def no_progress_bars() -> Iterator[None]:
    """transformers draws one for each model that it loads or saves, however quickly."""
    from transformers.utils import logging

    shown = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if shown:
            logging.enable_progress_bar()
