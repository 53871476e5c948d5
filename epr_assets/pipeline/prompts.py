"""`prompts` retrieves and packs the examples for each evaluation input, with the code that serves them."""

import json
import logging
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from epr_assets.console import progress
from epr_assets.data.outputs import are_labels
from epr_assets.errors import EprError
from epr_assets.files import write_rows
from epr_assets.lm.base import LMPrompt
from epr_assets.lm.named import NamedLM, Work
from epr_assets.methods.method import Top, fixed, searching
from epr_assets.pipeline.examples import EvaluationSet, Examples
from epr_assets.pipeline.index import searcher_of
from epr_assets.pipeline.step import StepContext, step
from epr_assets.reads.data import EVALUATION_DATA, TRAINING_DATA
from epr_assets.reads.models import PACKING, TOKENIZERS, packer_for
from epr_assets.runtime.chat import read_calls
from epr_assets.runtime.example import Example, sees
from epr_assets.runtime.packing import InputTooLong, Packer
from epr_assets.runtime.template import Template
from epr_assets.store import SAMPLE_ROWS, Artifact, Summary, Values

_LABELS_SHARE = 0.75
"""The share of the budget that a list of all possible outputs may take."""

log = logging.getLogger(__name__)


class Prompts(Artifact):
    key, table = "{method}/prompts", "prompts.parquet"

    def prompts(self) -> list[dict[str, Any]]:
        """Return one row for each prompt. Its `demonstrations` are pool positions, best first, and `tools` are JSON.

        Its `prompt` is a text or a chat's messages, and is empty where the input alone is too long.
        """
        return [row | {"prompt": json.loads(row["prompt"]) if row["chat"] else row["prompt"]} for row in self.rows()]

    @property
    def template(self) -> Template:
        """Enough of the template to read answers. The scopes' parts are in the prompts."""
        return Template(**self.manifest.reads["template"] | {"scopes": {}})


def for_lm(row: dict[str, Any]) -> LMPrompt:
    """Return what `Packer.for_lm` gave for a row of `Prompts.prompts`."""
    return {"messages": row["prompt"], "tools": json.loads(row["tools"])} if row["chat"] else str(row["prompt"])


def inputs_of(ctx: StepContext, evaluated: Sequence[Example]) -> Sequence[Example]:
    """Return the examples that the method answers: the whole evaluation set, or its head if the method is costly."""
    size = ctx.settings.evaluation.costly_size if ctx.method.costly else "all"
    asked = evaluated if size == "all" else evaluated[:size]
    if ctx.method.oracle and not all(example.output for example in asked):
        raise EprError(f"{ctx.method.name} needs gold outputs, and this split has none. Use evaluation.split=dev.")
    return asked


def _estimate_cost(ctx: StepContext) -> list[Work]:
    ranker, count = ctx.method.ranker, len(inputs_of(ctx, ctx[EVALUATION_DATA].examples))
    return ranker.estimate_cost(ctx, ctx[TRAINING_DATA].pool, count) if ranker else []


@step(Prompts, needs=[Examples, EvaluationSet], reads=[TOKENIZERS, *PACKING], version=2, estimate_cost=_estimate_cost)
def prompts(ctx: StepContext, folder: Path, examples: Examples, evaluation_set: EvaluationSet) -> Summary:
    """Each evaluation input gets a prompt, with as many of the method's best examples as fit."""
    method, pool, asked = ctx.method, examples.pool, inputs_of(ctx, evaluation_set.examples)
    positions = {example: position for position, example in enumerate(pool)}
    rows: list[dict[str, Any]] = []
    unusable = 0
    for lm in ctx[TOKENIZERS]:
        packer = _packer(ctx, lm, pool)
        queries = [replace(packer.template.replaying(one), output=one.output if method.oracle else "") for one in asked]
        ranker = method.ranker
        tops = ranker.rank(ctx, pool, queries, lm) if ranker else searching(searcher_of(ctx, pool), queries)
        ranked = zip(asked, queries, tops, strict=True)
        for example, query, top in progress(ranked, "Retrieving", len(queries), " inputs"):
            alone = [fixed([hit]) for hit in top(len(pool))] if method.each_hit_alone else []
            packed = _pack(packer, alone or [top], query, positions)
            rows += [{"lm": lm.name, "id": example.id} | row for row in packed]
        if not any(row["tokens"] for row in rows if row["lm"] == lm.name):
            # Where no input fits at all, the budget is a mistake, and packing the first input says so.
            packer.choose(fixed([]), queries[0])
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
    """Warn of inputs that no prompt has room for, and return a table of them."""
    if examples:
        named = ", ".join(repr(example.input[:60]) for example in examples[:SAMPLE_ROWS])
        log.warning("Too long for the prompt, and counted as wrong in %s (%d): %s.", where, len(examples), named)
    return [{"input": example.input[:200]} for example in examples]


def _packer(ctx: StepContext, lm: NamedLM, pool: Sequence[Example]) -> Packer:
    packer = packer_for(ctx, lm, pool)
    if ctx.method.looks_up:
        # A lookup sends no prompt, so no input or example is too long for it.
        return replace(packer, context_tokens=sys.maxsize, window=None)
    if ctx.method.shots != 0 or not are_labels(pool):
        return packer

    def with_labels(scope: str, instruction: str) -> str:
        """Without examples, an LM cannot know a closed set of outputs unless it is told."""
        labels = sorted({one.output for one in pool if sees(scope, one)})
        # Calls are described by their tools.
        if not labels or any(map(read_calls, labels)):
            return instruction
        listed = "\n".join(["Answer with exactly one of these:", *labels])
        if packer.tokens.count(listed) > _LABELS_SHARE * packer.budget:
            log.warning("The possible outputs are too long to list for zero_shot. Raise prompt.context_tokens.")
            return instruction
        return f"{instruction}\n\n{listed}".lstrip()

    return replace(packer, template=packer.template.instructed(with_labels, {one.scope for one in pool}))


def _pack(
    packer: Packer, tops: Sequence[Top], query: Example, positions: dict[Example, int]
) -> Iterator[dict[str, Any]]:
    common: dict[str, Any] = {"answer_tokens": packer.answer_tokens, "context_tokens": packer.context_tokens}
    common["tools"] = json.dumps(list(packer.template.offered(query)), ensure_ascii=False)
    for top in tops:
        try:
            chosen = packer.choose(top, query)
        except InputTooLong:
            yield {"chat": False, "prompt": "", "demonstrations": [], "tokens": 0} | common
            return
        prompt = packer.render(chosen, query)
        yield {
            "chat": packer.chat,
            "prompt": prompt if isinstance(prompt, str) else json.dumps(prompt, ensure_ascii=False),
            "demonstrations": [positions[hit] for hit in chosen],
            "tokens": packer.size(chosen, query),
        } | common
