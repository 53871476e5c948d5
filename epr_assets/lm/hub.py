"""A model's name, on the Hugging Face Hub or as a folder, is resolved here without loading its weights."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from epr_assets import files, hashing
from epr_assets.model_files import context_limit, load_config, loading


def pinned_revision(name: str, pins: Path) -> str:
    """Return a Hub model's commit at first use, which is kept so that later runs need no network.

    A folder's revision is a hash of its files, with those in subfolders that are not hidden.
    """
    folder = Path(name)
    contents = sorted(_model_files(folder)) if folder.is_dir() else []
    nested = [path for path in contents if path.parent != folder]
    pin = _pin(name, contents, pins)
    if nested and not pin.exists():
        # Earlier releases pinned the top level alone. Their revision stands, with the scores that were bought under
        # it, unless a subfolder has changed since.
        earlier = _pin(name, [path for path in contents if path.parent == folder], pins)
        with suppress(FileNotFoundError):
            if max(path.stat().st_ctime_ns for path in nested) < earlier.stat().st_mtime_ns:
                earlier.rename(pin)
    with suppress(FileNotFoundError, ValueError):
        return str(files.read_json(pin)["revision"])
    places = [path.relative_to(folder).as_posix() for path in nested]
    revision = hashing.fingerprint(*map(hashing.file_digest, contents), *places) if contents else _current_commit(name)
    files.write_json(pin, {"model": name, "revision": revision})
    return revision


def context_size(name: str, revision: str) -> int | None:
    """Return the most tokens that a model reads, or None if it has no limit."""
    return context_limit(load_config(name, revision))


def _model_files(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if path.is_file():
            yield path
        elif path.is_dir() and not path.name.startswith("."):
            yield from _model_files(path)


def _pin(name: str, contents: list[Path], pins: Path) -> Path:
    """Name the file that remembers the revision, so that the weights are hashed again only when a file changes."""
    state = [(path.relative_to(name).as_posix(), path.stat().st_size, path.stat().st_mtime_ns) for path in contents]
    return pins / f"{hashing.fingerprint(name, state)}.json"


def _current_commit(name: str) -> str:
    from huggingface_hub import hf_hub_download

    with loading(name):
        return Path(hf_hub_download(name, "config.json")).parent.name
