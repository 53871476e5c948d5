"""The models of a run: their pinned revisions, and the LM cache, tokenizers and connections that its steps share."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from epr_assets import files, hashing
from epr_assets.home import Home
from epr_assets.lm.cache import ResultCache
from epr_assets.lm.chat_template import ChatTemplate
from epr_assets.models.loading import context_limit, load_config, load_tokenizer, loading
from epr_assets.runtime.packing import Tokens

if TYPE_CHECKING:
    from epr_assets.lm.served.lm import ServedLM


def pinned_revision(name: str, pins: Path) -> str:
    """Return a Hub model's commit at first use, which is kept so that later runs need no network.

    A folder's revision is a hash of its files.
    """
    folder = Path(name)
    contents = sorted(model_files(folder)) if folder.is_dir() else []
    pin = pin_file(name, contents, pins)
    with suppress(FileNotFoundError, ValueError):
        return str(files.read_json(pin)["revision"])
    places = [path.relative_to(folder).as_posix() for path in contents if path.parent != folder]
    revision = hashing.fingerprint(*map(hashing.file_digest, contents), *places) if contents else _current_commit(name)
    files.write_json(pin, {"model": name, "revision": revision})
    return revision


def context_size(name: str, revision: str) -> int | None:
    """Return the most tokens that a model reads, or None if it has no limit."""
    return context_limit(load_config(name, revision))


def model_files(folder: Path) -> Iterator[Path]:
    """List the files of a model's folder, with those in subfolders that are not hidden."""
    for path in folder.iterdir():
        if path.is_file():
            yield path
        elif path.is_dir() and not path.name.startswith("."):
            yield from model_files(path)


def pin_file(name: str, contents: list[Path], pins: Path) -> Path:
    """Name the file that remembers the revision, so that the weights are hashed again only when a file changes."""
    state = [(path.relative_to(name).as_posix(), path.stat().st_size, path.stat().st_mtime_ns) for path in contents]
    return pins / f"{hashing.fingerprint(name, state)}.json"


def _current_commit(name: str) -> str:
    from huggingface_hub import hf_hub_download

    with loading(name):
        return Path(hf_hub_download(name, "config.json")).parent.name


class Models:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._clients: dict[str, ServedLM] = {}
        self._tokens: dict[str, Tokens] = {}
        self._chat_templates: dict[str, ChatTemplate] = {}
        self._open = ExitStack()
        self.pairs_scored = 0

    def revision(self, name: str) -> str:
        return pinned_revision(name, self._home.revisions)

    def pinned(self, name: str) -> dict[str, str]:
        return {"model": name, "revision": self.revision(name)}

    def tokens(self, name: str) -> Tokens:
        if name not in self._tokens:
            self._tokens[name] = Tokens.from_model(name, self.revision(name))
        return self._tokens[name]

    def chat_template(self, name: str) -> ChatTemplate:
        if name not in self._chat_templates:
            self._chat_templates[name] = ChatTemplate(name, load_tokenizer(name, self.revision(name)))
        return self._chat_templates[name]

    def client(self, name: str, connect: Callable[[], "ServedLM"]) -> "ServedLM":
        """A served LM has one client for the whole run, since the client counts calls against the cap."""
        if name not in self._clients:
            self._clients[name] = self._open.enter_context(closing(connect()))
        return self._clients[name]

    @cached_property
    def cache(self) -> ResultCache:
        return self._open.enter_context(closing(ResultCache(self._home.lm_cache)))

    def close(self) -> None:
        self._open.close()
