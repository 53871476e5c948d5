"""Models by name, from the Hugging Face Hub or a folder."""

from contextlib import suppress
from pathlib import Path

from epr_assets import files, hashing
from epr_assets.serving.loading import loading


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
