"""Resolves an LM's name in the settings to its back end, its tokenizer and its identity in the cache."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import compress
from typing import TYPE_CHECKING, Literal

from epr_assets.errors import EprError
from epr_assets.home import Home
from epr_assets.lm.base import LM
from epr_assets.lm.cache import CachedLM, CachedServedLM, Kind, ResultCache
from epr_assets.lm.chat_template import ChatTemplate
from epr_assets.models.loading import context_size, load_tokenizer
from epr_assets.models.pins import pinned_revision
from epr_assets.runtime.chat import Tool, describe_tools
from epr_assets.runtime.endpoint import checked_url
from epr_assets.runtime.packing import Tokens
from epr_assets.runtime.template import Pair
from epr_assets.settings import LMSettings, PromptSettings, ServerSettings

if TYPE_CHECKING:
    from epr_assets.lm.served.lm import ServedLM


class Models:
    """What a run's steps share: pinned revisions, tokenizers, the LM cache and connections to servers.

    Each is loaded at its first use, and kept until `close`.
    """

    def __init__(self, home: Home) -> None:
        self._home = home
        self._open = ExitStack()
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


def _served_api(name: str) -> Literal["chat", "completions"] | None:
    return "chat" if name.startswith("chat:") else "completions" if name.startswith("completions:") else None


@dataclass(frozen=True)
class NamedLM:
    """An LM as the settings name it: a Hub name or a folder, `instruct:NAME`, `chat:MODEL` or `completions:MODEL`."""

    name: str
    models: Models
    settings: LMSettings
    server: ServerSettings
    prompt: PromptSettings

    @property
    def api(self) -> Literal["chat", "completions"] | None:
        return _served_api(self.name)

    @property
    def chats(self) -> bool:
        """Whether it is prompted with the turns of a chat, in place of one text."""
        return self.name.startswith(("chat:", "instruct:"))

    @property
    def local_name(self) -> str:
        return self.name.removeprefix("instruct:")

    def identity(self) -> dict[str, object]:
        """Return all that its results depend on. The precision is the one asked for, so new hardware rescores nothing.

        This is part of every key in the LM cache, so its form must never change.
        """
        if self.api:
            names = ["fields", "omit_fields", "revision", *(["reasoning_tokens"] if self.api == "chat" else [])]
            values = self.server.model_dump(mode="json")
            asked = {f"server.{name}": values[name] for name in names if values[name]}
            return {"model": self.name, "url": checked_url(self.server.url or ""), **asked}
        return {**self.models.pinned(self.local_name), "model": self.name, "dtype": self.settings.dtype}

    @property
    def tokenizer_name(self) -> str:
        """The model whose tokenizer counts its prompts. A served LM borrows one."""
        local = LMSettings().scoring if _served_api(self.settings.scoring) else self.settings.scoring
        chosen = (self.prompt.tokenizer or local) if self.api else self.name
        if _served_api(chosen):
            raise EprError(f"No tokenizer counts the prompt of {self.name}. Name a Hub model's in prompt.tokenizer.")
        return chosen.removeprefix("instruct:")

    @property
    def tokens(self) -> Tokens:
        return self.models.tokens(self.tokenizer_name)

    @property
    def context_size(self) -> int:
        return self._own_context or self.prompt.context_tokens

    @property
    def _own_context(self) -> int | None:
        """The model's own limit in tokens. None for a served LM, and for a local one that has no limit."""
        return None if self.api else context_size(self.local_name, self.models.revision(self.local_name))

    @property
    def reads_tools_as_json(self) -> bool:
        if self.api:
            return self.chats and "tools" not in self.server.omit_fields
        return self.chats and self.models.chat_template(self.local_name).native_tools

    def tool_tokens(self, tools: Sequence[Tool]) -> int:
        """Count the tokens that the tools' definitions add to a prompt: as JSON if the LM takes that, else as text."""
        if not tools:
            return 0
        text = json.dumps(list(tools), ensure_ascii=False) if self.reads_tools_as_json else describe_tools(tools)
        return self.tokens.count(text)

    def context_beside(self, tools: Sequence[Tool]) -> int:
        """Return how many tokens of the LM's context the tools' definitions leave, where its limit is known."""
        if not (own := self._own_context):
            return self.prompt.context_tokens
        if (taken := self.tool_tokens(tools)) >= own:
            raise EprError(
                f"The definitions of the tools take {taken:,} tokens, and {self.name} reads no more than {own:,}. "
                "Give fewer tools, or choose an LM with a longer context."
            )
        return own - taken

    @contextmanager
    def opened(self) -> Iterator[CachedLM]:
        """Yield the LM behind the cache. Its weights are loaded at the first miss, and freed when the block ends."""
        with ExitStack() as stack:
            kind = CachedServedLM if self.api else CachedLM
            cached = kind(self.models.cache, self.identity(), lambda: self._load(stack), self._tools_form)
            try:
                yield cached
            finally:
                self.models.pairs_scored += cached.sent["pairs"]

    def score_what_fits(self, opened: LM, pairs: Sequence[Pair]) -> list[float | None]:
        """Score the pairs, with None for each that is too long for the LM."""
        limit = self.context_size

        def fits(text: str) -> bool:
            # No token is shorter than a byte, so few texts need counting.
            return len(text.encode()) + 2 <= limit or self.tokens.count(text) <= limit

        fitting = [fits("".join(pair)) for pair in pairs]
        scores = iter(opened.score(list(compress(pairs, fitting))))
        return [next(scores) if fit else None for fit in fitting]

    @property
    def _tools_form(self) -> str:
        """A template that lists tools can be shown them in two ways, whose answers the cache keeps apart."""
        template = self.models.chat_template(self.local_name) if self.chats and not self.api else None
        return "as text" if template and template.lists_tools and not template.native_tools else ""

    def _load(self, stack: ExitStack) -> LM:
        if self.api:
            from epr_assets.lm.served.lm import ServedLM

            model = self.name.partition(":")[2]
            connect = partial(ServedLM, model, api=self.api, **self.server.model_dump(exclude={"revision"}))
            # The datasets of one command may name the same model on different servers.
            return self.models.client(f"{self.name} {self.server.model_dump_json()}", connect)
        settings, name, revision = self.settings, self.local_name, self.models.revision(self.local_name)
        if settings.scheduler:
            from epr_assets.lm.workers import WorkerLM

            remote = WorkerLM(settings.scheduler, name, settings.dtype, device=settings.device, revision=revision)
            return stack.enter_context(closing(remote))
        from epr_assets.lm.local.lm import LocalLM

        return LocalLM(name, settings.dtype, device=settings.device, revision=revision)


@dataclass(frozen=True)
class Work:
    """The LM calls that a step would make, which `epr plan` turns into tokens and time."""

    lm: NamedLM
    kind: Kind
    count: int
    like: Sequence[object]
    """Typical pairs or prompts."""
    exact: bool
    """False where the cache cannot be asked yet, so that `count` is an upper bound."""
