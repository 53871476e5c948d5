"""An LM's name in the settings leads to its back end, its tokenizer and its identity."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Literal

from epr_assets.errors import EprError
from epr_assets.lm.base import LM
from epr_assets.lm.cache import CachedLM, Kind
from epr_assets.lm.models import Models, context_size
from epr_assets.lm.served.cache import CachedServedLM
from epr_assets.lm.served.checks import checked_url
from epr_assets.runtime.chat import Tool, describe_tools
from epr_assets.runtime.packing import Tokens
from epr_assets.runtime.template import Pair
from epr_assets.settings import LMSettings, PromptSettings, ServerSettings


def served_api(name: str) -> Literal["chat", "completions"] | None:
    return "chat" if name.startswith("chat:") else "completions" if name.startswith("completions:") else None


@dataclass(frozen=True)
class NamedLM:
    name: str
    models: Models
    settings: LMSettings
    server: ServerSettings
    context: PromptSettings

    @property
    def api(self) -> Literal["chat", "completions"] | None:
        return served_api(self.name)

    @property
    def chats(self) -> bool:
        """Tell whether it is prompted with the turns of a chat, in place of one text."""
        return self.name.startswith(("chat:", "instruct:"))

    @property
    def local_name(self) -> str:
        return self.name.removeprefix("instruct:")

    def identity(self) -> dict[str, object]:
        """Its results depend on this alone. `reading` is raised when a chat's replies come to be read differently."""
        return self._cache_identity() | ({"reading": 2} if self.api == "chat" else {})

    def _cache_identity(self) -> dict[str, object]:
        """The precision is the one asked for, so new hardware rescores nothing."""
        if self.api:
            names = ["fields", "omit_fields", "revision", *(["reasoning_tokens"] if self.api == "chat" else [])]
            values = self.server.model_dump(mode="json")
            asked = {f"server.{name}": values[name] for name in names if values[name]}
            return {"model": self.name, "url": checked_url(self.server.url or ""), **asked}
        return {**self.models.pinned(self.local_name), "model": self.name, "dtype": self.settings.dtype}

    @property
    def tokenizer_name(self) -> str:
        local = LMSettings().scoring if served_api(self.settings.scoring) else self.settings.scoring
        chosen = (self.context.tokenizer or local) if self.api else self.name
        if served_api(chosen):
            raise EprError(f"No tokenizer counts the prompt of {self.name}. Name a Hub model's in prompt.tokenizer.")
        return chosen.removeprefix("instruct:")

    @property
    def tokens(self) -> Tokens:
        return self.models.tokens(self.tokenizer_name)

    @property
    def context_size(self) -> int:
        own = None if self.api else context_size(self.local_name, self.models.revision(self.local_name))
        return own or self.context.context_tokens

    @property
    def reads_tools_as_json(self) -> bool:
        if self.api:
            return self.chats and "tools" not in self.server.omit_fields
        return self.chats and self.models.chat_template(self.local_name).shows_tools

    def tool_tokens(self, tools: Sequence[Tool]) -> int:
        """Count what the definitions add to each prompt: as JSON where the LM takes tools, and else as compact text."""
        if not tools:
            return 0
        as_json = self.reads_tools_as_json
        return self.tokens.count(json.dumps(list(tools), ensure_ascii=False) if as_json else describe_tools(tools))

    def context_beside(self, tools: Sequence[Tool]) -> int:
        """Give the tokens that the definitions leave of a local LM's context. A served LM's true limit is unknown."""
        if self.api or not tools:
            return self.context_size
        own = context_size(self.local_name, self.models.revision(self.local_name))
        if (left := own - self.tool_tokens(tools) if own else self.context.context_tokens) <= 0:
            raise EprError(
                f"The definitions of the tools take {self.tool_tokens(tools):,} tokens, and {self.name} reads no more "
                f"than {own:,}. Give fewer tools, or choose an LM with a longer context."
            )
        return left

    @contextmanager
    def opened(self) -> Iterator[CachedLM]:
        """Give the LM behind the cache. Its weights are loaded at the first miss, and freed when the block ends."""
        with ExitStack() as stack:
            kind = CachedServedLM if self.api else CachedLM
            cached = kind(self.models.cache, self._cache_identity(), lambda: self._load(stack))
            try:
                yield cached
            finally:
                self.models.pairs_scored += cached.sent["pairs"]

    def score_what_fits(self, opened: LM, pairs: Sequence[Pair]) -> list[float | None]:
        """Score the pairs, and give None for each that is too long for the LM."""
        limit = self.context_size

        def fits(text: str) -> bool:
            # No token is shorter than a byte, so few texts need counting.
            return len(text.encode()) + 2 <= limit or self.tokens.count(text) <= limit

        fitting = [fits("".join(pair)) for pair in pairs]
        scores = iter(opened.score(list(compress(pairs, fitting))))
        return [next(scores) if fit else None for fit in fitting]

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
    """A step would ask this of an LM. `epr plan` turns it into tokens and time."""

    lm: NamedLM
    kind: Kind
    count: int
    like: Sequence[object]
    """These pairs or prompts are typical of it."""
    exact: bool
    """Where this is false, `count` is an upper bound, because the cache cannot be asked yet."""
