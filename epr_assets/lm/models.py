"""What a run's steps share of its models: pinned revisions, tokenizers, the LM cache and connections to servers."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cache, cached_property
from typing import TYPE_CHECKING

from epr_assets.home import Home
from epr_assets.lm.cache import ResultCache
from epr_assets.lm.chat_template import ChatTemplate
from epr_assets.models.loading import load_tokenizer
from epr_assets.models.pins import pinned_revision
from epr_assets.runtime.packing import Tokens

if TYPE_CHECKING:
    from epr_assets.lm.served.lm import ServedLM


class Models:
    """Loads each of these at its first use, and keeps it until `close`."""

    def __init__(self, home: Home) -> None:
        self._home, self._open = home, ExitStack()
        self._clients: dict[str, ServedLM] = {}
        self.tokens = cache(lambda name: Tokens.from_model(name, self.revision(name)))
        self.chat_template = cache(lambda name: ChatTemplate(name, load_tokenizer(name, self.revision(name))))
        self.pairs_scored = 0

    def revision(self, name: str) -> str:
        return pinned_revision(name, self._home.revisions)

    def pinned(self, name: str) -> dict[str, str]:
        return {"model": name, "revision": self.revision(name)}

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
