"""The steps of a run share the LM cache, the tokenizers and the connections to servers."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cached_property
from typing import TYPE_CHECKING

from epr_assets.home import Home
from epr_assets.lm import hub
from epr_assets.lm.cache import ResultCache
from epr_assets.lm.chat_template import ChatTemplate
from epr_assets.model_files import load_tokenizer
from epr_assets.serving.tokens import Tokens

if TYPE_CHECKING:
    from epr_assets.lm.served import ServedLM


class Models:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._clients: dict[str, ServedLM] = {}
        self._tokens: dict[str, Tokens] = {}
        self._chat_templates: dict[str, ChatTemplate] = {}
        self._open = ExitStack()
        self.pairs_scored = 0

    def revision(self, name: str) -> str:
        return hub.pinned_revision(name, self._home.revisions)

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
