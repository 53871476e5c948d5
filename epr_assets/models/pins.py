"""Pins each model to one revision, so that cached results are never mixed with those of other weights."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from epr_assets import files, hashing
from epr_assets.models.loading import loading


def pinned_revision(name: str, pins: Path) -> str:
    """Return a Hub model's commit at first use, which is kept so that later runs need no network.

    A folder's revision is a hash of its files.
    """
    folder = Path(name)
    contents = sorted(_model_files(folder)) if folder.is_dir() else []
    pin = _pin_file(name, contents, pins)
    with suppress(FileNotFoundError, ValueError):
        return str(files.read_json(pin)["revision"])
    places = [path.relative_to(folder).as_posix() for path in contents if path.parent != folder]
    revision = hashing.fingerprint(*map(hashing.file_digest, contents), *places) if contents else _current_commit(name)
    files.write_json(pin, {"model": name, "revision": revision})
    return revision


def _model_files(folder: Path) -> Iterator[Path]:
    """List the files of a model's folder, with those in subfolders that are not hidden."""
    for path in folder.iterdir():
        if path.is_file():
            yield path
        elif path.is_dir() and not path.name.startswith("."):
            yield from _model_files(path)


def _pin_file(name: str, contents: list[Path], pins: Path) -> Path:
    """Name the file that remembers the revision, so that the weights are hashed again only when a file changes."""
    state = [(path.relative_to(name).as_posix(), path.stat().st_size, path.stat().st_mtime_ns) for path in contents]
    return pins / f"{hashing.fingerprint(name, state)}.json"


def _current_commit(name: str) -> str:
    from huggingface_hub import hf_hub_download

    with loading(name):
        return Path(hf_hub_download(name, "config.json")).parent.name
