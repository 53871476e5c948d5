"""Each inference LM has a packer, which fits examples to that LM's tokenizer and context."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal

from pydantic import PositiveInt

from epr_assets.data.selection import TrainingData
from epr_assets.data.template import ChosenTemplate
from epr_assets.lm.named import NamedLM
from epr_assets.lm.roles import InferenceLMs
from epr_assets.methods.method import Method
from epr_assets.runtime.packing import Packer, answer_room
from epr_assets.runtime.selection import Selection
from epr_assets.runtime.template import Prompt
from epr_assets.service import Service
from epr_assets.settings import Settings, Size


class ShotSettings(Settings):
    section = "prompt"

    max_examples: Size = 8
    """Most examples in a prompt: 1 is the one-shot setting, and `all` takes as many as fit."""
    selection: Selection = "top"
    """`top` takes the best hits. `set` chooses among them to cover the input's words and the likely output's parts."""


class RoomSettings(Settings):
    section = "prompt"

    answer_tokens: PositiveInt | None = None
    """Room for the answer. Unset: enough for the longest pool output, up to a quarter of the context."""


@dataclass(frozen=True)
class Budget(Service):
    """This divides an LM's context between the prompt and the answer."""

    data: TrainingData
    inference: InferenceLMs
    chosen: ChosenTemplate
    settings: RoomSettings

    def identity(self) -> dict[str, object]:
        """An LM counts here by its tokenizer alone, so another precision or server changes no prompt."""
        lms = self.inference.lms
        return {
            **self.settings.identity(),
            **self.chosen.identity(),
            "prompt.context_tokens": lms[0].context.context_tokens,
            "tokenizers": [{"lm": lm.name, "tokenizer": lm.models.pinned(lm.tokenizer_name)} for lm in lms],
        }

    def packer(self, lm: NamedLM, max_examples: int | None) -> Packer:
        template = self.chosen.template
        context = min(lm.context.context_tokens, lm.context_beside(template.tools))
        room = self.settings.answer_tokens or answer_room(self.data.pool, template, lm.tokens, context, lm.chats)
        return Packer(template, lm.tokens, context, room, max_examples, lm.chats)


@dataclass(frozen=True)
class Packers(Service):
    method: Method
    budget: Budget
    settings: ShotSettings

    def identity(self) -> dict[str, object]:
        selection = {} if self.selection == "top" else {"prompt.selection": self.selection}
        return self.budget.identity() | {"prompt.max_examples": self.max_examples} | selection

    @property
    def lms(self) -> list[NamedLM]:
        return self.budget.inference.lms

    @property
    def max_examples(self) -> int | Literal["all"]:
        return self.settings.max_examples if self.method.shots is None else self.method.shots

    @property
    def selection(self) -> Selection:
        return self.settings.selection if self.method.shots is None and not self.method.same_for_all else "top"

    def of(self, lm: NamedLM) -> Packer:
        packer = self.budget.packer(lm, None if self.max_examples == "all" else self.max_examples)
        # A lookup sends no prompt, so no input or example is too long for it.
        return replace(packer, context_tokens=sys.maxsize) if self.method.looks_up else packer

    def typical_prompts(self, lm: NamedLM) -> Sequence[Prompt]:
        """Make prompts of about the real ones' size, without retrieving or tokenizing."""
        pool, template = self.budget.data.pool, self.budget.chosen.template
        count = len(pool) if self.max_examples == "all" else self.max_examples
        characters = fmean(len(template.demonstration(example)) for example in pool[:200])
        count = min(count, int(3 * lm.context.context_tokens / characters))
        render = template.messages if lm.chats else template.text
        return [render(pool[at : at + count], pool[at]) for at in range(0, len(pool), count or 1)[:20]]
