"""The template is the user's own, or else one that suits the training examples."""

from dataclasses import dataclass, replace
from functools import cached_property

from epr_assets.data.selection import TrainingData
from epr_assets.runtime.template import Template
from epr_assets.service import Service
from epr_assets.settings import Settings


class TemplateSettings(Settings):
    section = "prompt"

    template: str | None = None
    """How an example is written, with `{input}`, `{output}` and `{context}`. Unset: one that suits the data."""
    instruction: str = ""
    """Text that opens every prompt. Unset: a chat log's system message."""


@dataclass(frozen=True)
class ChosenTemplate(Service):
    data: TrainingData
    settings: TemplateSettings

    def identity(self) -> dict[str, object]:
        return {"template": self.template.as_json()}

    @cached_property
    def template(self) -> Template:
        dataset, settings = self.data.dataset, self.settings
        instruction = settings.instruction if "instruction" in settings.model_fields_set else dataset.instruction
        examples = self.data.pool + self.data.holdout
        suited = Template.suited_to(examples, settings.template, instruction, dataset.numbered_steps)
        return replace(suited, tools=dataset.tools)
