"""Estimates what a step would cost: the tokens that a server would bill, local LM work, and time."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from statistics import fmean
from typing import Any

from epr_assets.lm.named import NamedLM, Work
from epr_assets.pipeline.pipeline import Pipeline
from epr_assets.reads.data import TEMPLATE, TRAINING_DATA
from epr_assets.runtime.chat import Message, describe_tools, turn_text
from epr_assets.runtime.example import Example
from epr_assets.runtime.packing import TOKENS_A_TURN
from epr_assets.runtime.template import Template
from epr_assets.store import Manifest

# Until a speed has been measured, it is taken to be that of two CPU cores with the default models.
_ASSUMED_TOKENS_A_SECOND = 1000
_ASSUMED_EXAMPLES_A_SECOND = {"encoders": 30, "faiss_index": 200}

_SAMPLE = 200


@dataclass(frozen=True)
class Cost:
    pairs: int = 0
    answers: int = 0
    tokens: int = 0
    """The sum of `billed_input_tokens` and `local_tokens`."""
    served_calls: int = 0
    seconds: float = 0.0
    exact: bool = True
    timed: bool = True
    billed_input_tokens: int = 0
    billed_output_tokens: int = 0
    local_tokens: int = 0
    training_seconds: float = 0.0
    """The part of `seconds` that goes on training and indexing."""

    def __add__(self, other: "Cost") -> "Cost":
        both = zip(astuple(self), astuple(other), strict=True)
        return Cost(*((ours and theirs) if isinstance(ours, bool) else ours + theirs for ours, theirs in both))

    @property
    def lm_work(self) -> str:
        counts = {"pairs": self.pairs, "answers": self.answers}
        amounts = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
        return f"up to {amounts}" if amounts and not self.exact else amounts


def cost_of(pipeline: Pipeline, key: str) -> Cost:
    estimate = pipeline.steps[key].estimate_cost
    work = estimate(pipeline.context(key)) if estimate else []
    return sum((_lm_cost(one, pipeline) for one in work if one.count), _training_cost(pipeline, key))


def _lm_cost(work: Work, pipeline: Pipeline) -> Cost:
    lm, template, answers = work.lm, pipeline.resolver[TEMPLATE], work.kind == "answers"
    pool, like = pipeline.resolver[TRAINING_DATA].pool, _sample(work.like)
    if isinstance(like[0], list):
        each, definitions = _chat_tokens(lm, like), _tool_tokens(lm, template, _sample(pool))
    else:
        text = describe_tools(template.tools) if answers and template.tools and not lm.api else ""
        each = fmean(lm.tokens.counts(["".join(item).replace(text, "", 1) for item in like]))
        definitions = lm.tokens.count(text) if text else 0
    # Each request to a server carries the definitions. A local LM reads what all prompts start with only once.
    tokens = round(work.count * each + definitions * (work.count if lm.api else 1))
    with lm.opened() as opened:
        speed = opened.characters_a_second(work.kind)
    characters = work.count * fmean(len(str(item)) for item in like)
    # A server that scores a pair also writes one token.
    outputs = [template.show(example.output) for example in pool[:_SAMPLE]]
    written = fmean(lm.tokens.counts(outputs)) + 1 if answers and lm.api else 1
    return Cost(
        pairs=0 if answers else work.count,
        answers=work.count if answers else 0,
        tokens=tokens,
        served_calls=work.count if lm.api else 0,
        seconds=characters / speed if speed else tokens / _ASSUMED_TOKENS_A_SECOND,
        exact=work.exact,
        timed=speed is not None,
        billed_input_tokens=tokens if lm.api else 0,
        billed_output_tokens=round(work.count * written) if lm.api else 0,
        local_tokens=0 if lm.api else tokens,
    )


def _sample(items: Sequence[Any]) -> Sequence[Any]:
    return items[:: max(1, len(items) // _SAMPLE)]


def _chat_tokens(lm: NamedLM, chats: Sequence[Sequence[Message]]) -> float:
    """Count a typical chat, without the definitions of tools."""
    texts = ["".join(f"{turn_text(turn)}\n" for turn in turns) for turns in chats]
    return fmean(lm.tokens.counts(texts)) + TOKENS_A_TURN * fmean(len(turns) + 2 for turns in chats)


def _tool_tokens(lm: NamedLM, template: Template, examples: Sequence[Example]) -> float:
    """Count the definitions that go with a typical example: its logged request's, or else its scope's."""
    offered = Counter(json.dumps(list(template.offered(example))) for example in examples)
    return fmean([lm.tool_tokens(json.loads(tools)) for tools in offered], list(offered.values()))


def _training_cost(pipeline: Pipeline, key: str) -> Cost:
    """Take the speed at which this step last ran with the same encoder, on this dataset if it has, or on any."""
    if (asset := key.rpartition("/")[2]) not in _ASSUMED_EXAMPLES_A_SECOND:
        return Cost()
    now = pipeline.manifest(key)
    earlier = [found.manifest for found in pipeline.store.stored(key=key) if _encoder(found.manifest) == _encoder(now)]
    last = max(earlier, key=lambda one: (one.dataset == now.dataset, one.created), default=None)
    examples = _examples(now, len(pipeline.resolver[TRAINING_DATA].pool))
    if last:
        values = last.summary.values
        # For labels, the encoder trains on no query, so its time does not grow with the pool.
        before = _examples(last, int(values.get("vectors") or values["training_queries"]))
        seconds = last.seconds * (examples / before if before else 1)
    else:
        seconds = examples / _ASSUMED_EXAMPLES_A_SECOND[asset]
    return Cost(seconds=seconds, timed=last is not None, training_seconds=seconds)


def _examples(manifest: Manifest, pool: int) -> int:
    """Count the examples that a step indexes, or the queries that it trains on over all of its epochs."""
    if manifest.key.endswith("/faiss_index"):
        return pool
    read = manifest.upstream | manifest.reads
    ranks = "training.plus_epochs" in manifest.reads
    queries = read.get("training.plus_queries" if ranks else "labels.queries", "all")
    epochs: int = read["training.plus_epochs" if ranks else "training.epochs"]
    return epochs * (pool if queries == "all" else min(pool, int(queries)))


def _encoder(manifest: Manifest) -> object:
    read = manifest.upstream | manifest.reads
    return read.get("training.encoder") or read.get("retrieval.sbert_model")
