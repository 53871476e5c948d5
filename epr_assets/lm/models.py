"""From an LM's name in the settings to its back end, tokenizer and identity."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from itertools import compress
from typing import Literal

from epr_assets.config.settings import Settings
from epr_assets.errors import EprError
from epr_assets.home import Home
from epr_assets.lm import hub
from epr_assets.lm.base import LM
from epr_assets.lm.cache import CachedLM, ResultCache
from epr_assets.lm.served_url import checked_url
from epr_assets.serving.template import Pair
from epr_assets.serving.tokens import Tokens


def served_api(name: str) -> Literal["chat", "completions"] | None:
    return "chat" if name.startswith("chat:") else "completions" if name.startswith("completions:") else None


class Models:
    """The models of one run."""

    def __init__(self, settings: Settings, home: Home) -> None:
        self._settings, self._home = settings, home
        self._served: dict[str, LM] = {}
        self._tokens: dict[str, Tokens] = {}
        self._open = ExitStack()
        self.pairs_scored = 0

    def revision(self, name: str) -> str:
        return hub.pinned_revision(name, self._home.revisions)

    def pinned(self, name: str) -> dict[str, str]:
        return {"model": name, "revision": self.revision(name)}

    def identity(self, name: str) -> dict[str, str]:
        """All that an LM's results depend on. The precision is the one asked for, so new hardware rescores nothing."""
        if served_api(name):
            return {"model": name, "url": checked_url(self._settings.server.url or "")}
        return self.pinned(name) | {"dtype": self._settings.lm.dtype}

    def tokenizer_name(self, name: str) -> str:
        if not served_api(name):
            return name
        chosen = self._settings.prompt.tokenizer or self._settings.lm.scoring
        if served_api(chosen):
            raise EprError(f"No tokenizer counts the prompt of {name}. Name a Hub model's in prompt.tokenizer.")
        return chosen

    def tokens(self, name: str) -> Tokens:
        owner = self.tokenizer_name(name)
        if owner not in self._tokens:
            self._tokens[owner] = Tokens.from_model(owner, self.revision(owner))
        return self._tokens[owner]

    def context_size(self, name: str) -> int:
        own = None if served_api(name) else hub.context_size(name, self.revision(name))
        return own or self._settings.prompt.context_tokens

    @contextmanager
    def lm(self, name: str) -> Iterator[CachedLM]:
        """The LM behind the cache. Its weights are loaded at the first miss, and freed when the block ends."""
        with ExitStack() as stack:
            cached = CachedLM(self._cache, self.identity(name), lambda: self._load(name, stack))
            yield cached
            self.pairs_scored += cached.sent["pairs"]

    def score_what_fits(self, name: str, lm: LM, pairs: Sequence[Pair]) -> list[float | None]:
        """None for each pair that is too long for the LM."""
        limit = self.context_size(name)

        def fits(text: str) -> bool:
            # No token is shorter than a byte, so few texts need counting.
            return len(text.encode()) + 2 <= limit or self.tokens(name).count(text) <= limit

        fitting = [fits("".join(pair)) for pair in pairs]
        scores = iter(lm.score(list(compress(pairs, fitting))))
        return [next(scores) if fit else None for fit in fitting]

    def close(self) -> None:
        self._open.close()

    @cached_property
    def _cache(self) -> ResultCache:
        return self._open.enter_context(closing(ResultCache(self._home.lm_cache)))

    def _load(self, name: str, step: ExitStack) -> LM:
        if api := served_api(name):
            from epr_assets.lm.served import ServedLM

            # One client for the whole run, since it counts calls against the cap.
            if name not in self._served:
                client = ServedLM(name.partition(":")[2], api=api, **self._settings.server.model_dump())
                self._served[name] = self._open.enter_context(closing(client))
            return self._served[name]
        options = self._settings.lm
        if options.scheduler:
            from epr_assets.lm.workers import WorkerLM

            remote = WorkerLM(
                options.scheduler, name, options.dtype, device=options.device, revision=self.revision(name)
            )
            return step.enter_context(closing(remote))
        from epr_assets.lm.local import LocalLM

        return LocalLM(name, options.dtype, device=options.device, revision=self.revision(name))
