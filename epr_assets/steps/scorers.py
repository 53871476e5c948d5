"""An LM scores a candidate for a query in one of two ways, which `labels.feedback` chooses between."""

from collections.abc import Sequence
from dataclasses import dataclass

from epr_assets.data.outputs import nearness
from epr_assets.data.template import ChosenTemplate
from epr_assets.labelling.settings import FeedbackSettings, ScoreSettings
from epr_assets.lm.base import is_lost
from epr_assets.lm.cache import CachedLM
from epr_assets.lm.named import NamedLM, Work
from epr_assets.lm.roles import ScoringLM
from epr_assets.runtime.example import Example
from epr_assets.runtime.template import Pair, Prompt
from epr_assets.service import Service
from epr_assets.steps.packers import Budget

Positions = Sequence[tuple[int, int]]
"""Each pair holds the position of a candidate, and then that of its query."""


@dataclass(frozen=True)
class LogProbabilityScorer(Service):
    """The score is the log-probability of the query's output after the candidate, under the scoring LM."""

    scoring: ScoringLM
    chosen: ChosenTemplate
    settings: ScoreSettings

    def identity(self) -> dict[str, object]:
        return self.scoring.identity() | self.chosen.identity() | self.settings.identity()

    @property
    def lm(self) -> NamedLM:
        return self.scoring.lm

    def score(self, opened: CachedLM, pairs: Positions, examples: Sequence[Example]) -> list[float | None]:
        """Give None for a pair that is too long for the LM."""
        return self.lm.score_what_fits(opened, self._texts(pairs, examples))

    def work(self, pairs: Positions, examples: Sequence[Example]) -> Work:
        with self.lm.opened() as opened:
            missing = opened.missing("pairs", self._texts(pairs, examples))
        return Work(self.lm, "pairs", len(missing), missing, exact=True)

    def _texts(self, pairs: Positions, examples: Sequence[Example]) -> list[Pair]:
        # Each text is made once and shared: there can be millions of pairs.
        texts = [self.chosen.template.pair(example, example, self.settings.score_stop) for example in examples]
        return [(texts[candidate][0], *texts[query][1:]) for candidate, query in pairs]


@dataclass(frozen=True)
class AnswerScorer(Service):
    """The score is how near the first inference LM comes to the query's output, with the candidate as its one shot."""

    budget: Budget

    def identity(self) -> dict[str, object]:
        packer = self.budget.packer(self.lm, 1)
        return self.budget.chosen.identity() | {
            "labels.feedback": "answer",
            "lm.scoring": self.lm.identity(),
            "feedback_tokens": [packer.context_tokens, packer.answer_tokens],
        }

    @property
    def lm(self) -> NamedLM:
        return self.budget.inference.lms[0]

    def score(self, opened: CachedLM, pairs: Positions, examples: Sequence[Example]) -> list[float | None]:
        """Give None for a pair that is too long for the prompt, or whose reply says nothing of the candidate."""
        packer, prompts = self.budget.packer(self.lm, 1), self._prompts(pairs, examples)
        template = packer.template
        answers = opened.generate(list(prompts.values()), packer.answer_tokens, template.stop, template.tools)
        self.lm.models.pairs_scored += opened.sent["answers"]
        given = zip(prompts, answers, strict=True)
        read = {pair: template.read(answer) for pair, answer in given if not is_lost(answer)}
        return [nearness(examples[pair[1]].output, read[pair]) if pair in read else None for pair in pairs]

    def work(self, pairs: Positions, examples: Sequence[Example]) -> Work:
        packer, prompts = self.budget.packer(self.lm, 1), list(self._prompts(pairs, examples).values())
        with self.lm.opened() as opened:
            missing = opened.missing_answers(prompts, packer.answer_tokens, packer.template.stop, packer.template.tools)
        return Work(self.lm, "answers", len(missing), missing, exact=True)

    def _prompts(self, pairs: Positions, examples: Sequence[Example]) -> dict[tuple[int, int], Prompt]:
        packer = self.budget.packer(self.lm, 1)
        shown = {pair: ([examples[pair[0]]], examples[pair[1]].as_query()) for pair in pairs}
        return {pair: packer.render(*parts) for pair, parts in shown.items() if packer.size(*parts) <= packer.budget}


@dataclass(frozen=True)
class ChosenScorer(Service):
    settings: FeedbackSettings
    by_log_probability: LogProbabilityScorer
    by_answer: AnswerScorer

    def identity(self) -> dict[str, object]:
        return self.scorer.identity()

    @property
    def scorer(self) -> LogProbabilityScorer | AnswerScorer:
        return self.by_answer if self.settings.feedback == "answer" else self.by_log_probability
