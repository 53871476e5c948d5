"""A step is handed an LM in one of two roles: it scores candidates, or it answers prompts."""

from dataclasses import dataclass

from epr_assets.lm.models import Models
from epr_assets.lm.named import NamedLM, served_api
from epr_assets.lm.settings import ContextSettings, LMSettings, ServerSettings
from epr_assets.service import Service


@dataclass(frozen=True)
class _Role(Service):
    _models: Models
    _settings: LMSettings
    _server: ServerSettings
    _context: ContextSettings

    def _named(self, name: str) -> NamedLM:
        return NamedLM(name, self._models, self._settings, self._server, self._context)


class ScoringLM(_Role):
    @property
    def lm(self) -> NamedLM:
        return self._named(self._settings.scoring)

    def identity(self) -> dict[str, object]:
        """A local LM brings its own context and tokenizer. A served one takes those of the settings."""
        identity: dict[str, object] = {"lm.scoring": self.lm.identity()}
        if served_api(self.lm.name):
            identity["prompt.context_tokens"] = self._context.context_tokens
            identity["prompt.tokenizer"] = self._context.tokenizer and self._models.pinned(self._context.tokenizer)
        return identity


class InferenceLMs(_Role):
    @property
    def lms(self) -> list[NamedLM]:
        return [self._named(name) for name in self._settings.inference_names]

    def identity(self) -> dict[str, object]:
        return {"lm.inference": [lm.identity() for lm in self.lms]}


class FirstInferenceLM(InferenceLMs):
    """A registered model is made for the first inference LM, and judged with it, whatever others there are."""

    @property
    def lms(self) -> list[NamedLM]:
        return super().lms[:1]
