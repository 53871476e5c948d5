"""`prompts` retrieves and packs the examples for each evaluation input, with the code that serves them."""

import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator

from epr_assets.console import progress
from epr_assets.data.selection import EvaluationData, TrainingData
from epr_assets.errors import EprError, unknown
from epr_assets.files import write_rows
from epr_assets.lm.named import Work
from epr_assets.methods.method import Method, Ranker, Top, fixed
from epr_assets.methods.table import METHODS
from epr_assets.runtime.example import Example
from epr_assets.runtime.packing import InputTooLong, Packer
from epr_assets.runtime.template import Template
from epr_assets.service import Service
from epr_assets.settings import NO_EFFECT, Names, Settings, Size
from epr_assets.steps.examples import EvaluationSet, Examples
from epr_assets.steps.packers import Packers
from epr_assets.steps.step import step
from epr_assets.store import SAMPLE_ROWS, Artifact, Summary, Values

log = logging.getLogger(__name__)


def _only_costly(names: tuple[str, ...]) -> tuple[str, ...]:
    costly = [name for name, method in METHODS.items() if method.costly]
    for name in names:
        if name not in costly:
            raise unknown("costly method", name, costly)
    return names


def _only_methods(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if name not in METHODS:
            raise unknown("method", name, METHODS)
    return names


class MethodSettings(Settings):
    section = "evaluation"

    baselines: Annotated[Names, AfterValidator(_only_methods), NO_EFFECT] = ("random",)
    """What a default run shows beside `bm25` and `registry.method`. `epr add` writes `zero_shot, fixed, nearest`."""
    costly_methods: Annotated[Names, AfterValidator(_only_costly), NO_EFFECT] = ()
    """Which of `brute_force`, `lm_oracle` and `any_correct_oracle` may run from the Dagster UI."""
    costly_size: Size = 50
    """Examples answered by a costly method."""
    embedding_map: Annotated[bool, NO_EFFECT] = False
    """Whether `epr run` also draws the t-SNE map of a trained encoder, the one analysis that takes seconds."""


@dataclass(frozen=True)
class InputCount(Service):
    """A method answers the whole evaluation set, or its head if the method is costly."""

    method: Method
    data: EvaluationData
    settings: MethodSettings

    def identity(self) -> dict[str, object]:
        return {"inputs": self.count}

    @property
    def count(self) -> int:
        size = self.settings.costly_size
        examples = self.data.examples[: size if self.method.costly and size != "all" else None]
        if self.method.oracle and not all(example.output for example in examples):
            raise EprError(f"{self.method.name} needs gold outputs, and this split has none. Use evaluation.split=dev.")
        return len(examples)


class Prompts(Artifact):
    key, table = "{method}/prompts", "prompts.parquet"

    def prompts(self) -> list[dict[str, Any]]:
        """Give one row for each prompt. Its `demonstrations` are pool positions, best first.

        Its `prompt` is a text or a chat's messages, and is empty where the input alone is too long.
        """
        return [row | {"prompt": json.loads(row["prompt"]) if row["chat"] else row["prompt"]} for row in self.rows()]

    @property
    def template(self) -> Template:
        return Template(**self.manifest.reads["template"])


def _work(data: TrainingData, ranker: Ranker | None, inputs: InputCount) -> list[Work]:
    return ranker.work(data.pool, inputs.count) if ranker else []


@step(Prompts, work=_work)
def prompts(
    folder: Path,
    method: Method,
    examples: Examples,
    evaluation_set: EvaluationSet,
    inputs: InputCount,
    ranker: Ranker,
    packers: Packers,
) -> Summary:
    """Each evaluation input gets a prompt, with as many of the method's best examples as fit."""
    asked, pool = evaluation_set.examples[: inputs.count], examples.pool
    queries = asked if method.oracle else [example.as_query() for example in asked]
    positions = {example: position for position, example in enumerate(pool)}
    rows: list[dict[str, Any]] = []
    unusable = 0
    for lm in packers.lms:
        packer = packers.of(lm)
        definitions = lm.tool_tokens(packer.template.tools)
        _require_room(packer, queries)
        ranked = zip(asked, queries, ranker.rank(pool, queries, lm), strict=True)
        for example, query, top in progress(ranked, "Retrieving", len(queries), " inputs"):
            alone = [fixed([hit]) for hit in top(len(pool))] if method.each_hit_alone else []
            packed = _pack(packer, alone or [top], query, positions, definitions)
            rows += [{"lm": lm.name, "id": example.id} | row for row in packed]
        unusable = max(unusable, packer.count_too_long(pool))
    write_rows(folder / "prompts.parquet", rows)
    made = [row for row in rows if row["tokens"]]
    left_out = {row["id"] for row in rows if not row["tokens"]}
    values: Values = {
        "prompts": len(made),
        "mean_examples": round(sum(len(row["demonstrations"]) for row in made) / len(made), 2),
        "mean_tokens": round(sum(row["tokens"] for row in made) / len(made), 1),
        "examples_too_long": unusable,
    }
    too_long = name_too_long([example for example in asked if example.id in left_out], f"{method.name}'s evaluation")
    sample = [{"line": line} for line in made[0]["prompt"].splitlines()]
    return Summary(values=values, tables={"sample": sample, "too_long": too_long})


def name_too_long(examples: Sequence[Example], where: str) -> list[dict[str, Any]]:
    """Warn of inputs that no prompt has room for, and give a table of them."""
    if examples:
        named = ", ".join(repr(example.input[:60]) for example in examples[:SAMPLE_ROWS])
        log.warning("Too long for the prompt, and counted as wrong in %s (%d): %s.", where, len(examples), named)
    return [{"input": example.input[:200]} for example in examples]


def _require_room(packer: Packer, queries: Sequence[Example]) -> None:
    """Where no input fits at all, the budget is a mistake, and packing the first input says so."""
    if all(packer.size([], query) > packer.budget for query in queries):
        packer.choose(fixed([]), queries[0])


def _pack(
    packer: Packer, tops: Sequence[Top], query: Example, positions: dict[Example, int], definitions: int
) -> Iterator[dict[str, Any]]:
    limits = {"answer_tokens": packer.answer_tokens, "context_tokens": packer.context_tokens}
    for top in tops:
        try:
            chosen = packer.choose(top, query)
        except InputTooLong:
            yield {"chat": False, "prompt": "", "demonstrations": [], "tokens": 0} | limits
            return
        prompt = packer.render(chosen, query)
        yield {
            "chat": packer.chat,
            "prompt": prompt if isinstance(prompt, str) else json.dumps(prompt, ensure_ascii=False),
            "demonstrations": [positions[hit] for hit in chosen],
            "tokens": packer.size(chosen, query) + definitions,
        } | limits
