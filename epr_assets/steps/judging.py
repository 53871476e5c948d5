"""Contenders for champion answer the holdout here, all with the same LM and metric."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from epr_assets.evaluation.chosen_metric import ChosenMetric
from epr_assets.lm.roles import FirstInferenceLM
from epr_assets.runtime.example import Example
from epr_assets.runtime.packing import InputTooLong, Packer
from epr_assets.service import Service
from epr_assets.steps.packers import Packers
from epr_assets.tracking.registry import Model


@dataclass(frozen=True)
class Judge(Service):
    inference: FirstInferenceLM
    packers: Packers
    chosen: ChosenMetric

    def scores(self, model: Model, holdout: Sequence[Example], replies: list[str]) -> dict[str, float]:
        """Give the score of each example, by its id. One whose input is too long for the prompt has none.

        A served LM's answers are added to `replies`, so that their faults can be counted.
        """
        (lm,), prompts = self.inference.lms, {}
        packer = _suited(model.packer, self.packers.of(lm), lm.context_beside(model.packer.template.tools))
        template = packer.template
        for example in holdout:
            query = example.as_query()
            with suppress(InputTooLong):
                prompts[example] = packer.render(packer.choose(partial(model.searcher.top, query), query), query)
        with lm.opened() as opened:
            answers = opened.generate(list(prompts.values()), packer.answer_tokens, template.stop, template.tools)
        replies += opened.answers
        return {
            example.id: float(self.chosen.metric.judge(example.input, example.output, template.read(answer)))
            for example, answer in zip(prompts, answers, strict=True)
        }


def _suited(own: Packer, todays: Packer, lm_context: int) -> Packer:
    """A champion keeps its template and its limits, as far as today's LM can read that much."""
    limits = own if own.context_tokens <= lm_context else todays
    return replace(
        own,
        tokens=todays.tokens,
        chat=todays.chat,
        context_tokens=limits.context_tokens,
        answer_tokens=limits.answer_tokens,
    )
