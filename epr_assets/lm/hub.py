"""Models by name, from the Hugging Face Hub or a folder."""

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
