"""Models by name, from the Hugging Face Hub or a folder."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from epr_assets import files, hashing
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


def pinned_revision(name: str, pins: Path) -> str:
    """A Hub model's commit at first use, kept so that later runs need no network; or a hash of a folder's files."""
    folder = Path(name)
    contents = sorted(path for path in folder.iterdir() if path.is_file()) if folder.is_dir() else []
    state = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in contents]
    pin = pins / f"{hashing.fingerprint(name, state)}.json"
    with suppress(FileNotFoundError, ValueError):
        return str(files.read_json(pin)["revision"])
    revision = hashing.fingerprint(*map(hashing.file_digest, contents)) if contents else _current_commit(name)
    files.write_json(pin, {"model": name, "revision": revision})
    return revision


def context_size(name: str, revision: str) -> int | None:
    """The most tokens that a model reads, if its configuration says."""
    from transformers import AutoConfig

    with loading(name):
        config = AutoConfig.from_pretrained(name, revision=revision).get_text_config()
    return getattr(config, "max_position_embeddings", None)


def _current_commit(name: str) -> str:
    from huggingface_hub import hf_hub_download

    with loading(name):
        return Path(hf_hub_download(name, "config.json")).parent.name
