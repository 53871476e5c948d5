"""The two roots of the graph. Their fingerprints come from the examples themselves, not from files or settings."""

from collections.abc import Sequence
from pathlib import Path

from epr_assets import hashing
from epr_assets.pipeline.pipeline import Pipeline
from epr_assets.pipeline.step import Step
from epr_assets.serving.example import Example, write_examples
from epr_assets.store.store import Summary

SAMPLE_ROWS = 5


def _content(examples: Sequence[Example]) -> str:
    return hashing.fingerprint([example.id for example in examples])


def _sample(examples: Sequence[Example]) -> list[dict[str, object]]:
    return [{"input": example.input_text, "output": example.output} for example in examples[:SAMPLE_ROWS]]


def _build_examples(run: Pipeline, folder: Path) -> Summary:
    pool, holdout = run.data.pool, run.data.holdout
    write_examples(folder / "pool.parquet", pool)
    write_examples(folder / "holdout.parquet", holdout)
    return Summary(
        values={
            "source": run.data.train_rows.origin,
            "pool_size": len(pool),
            "holdout_size": len(holdout),
            "distinct_outputs": len({example.output for example in pool}),
        },
        tables={"sample": _sample(pool)},
    )


def _build_evaluation_set(run: Pipeline, folder: Path) -> Summary:
    examples = run.data.evaluation_set
    write_examples(folder / "examples.parquet", examples)
    values = {"source": run.data.evaluation_rows.origin, "split": run.settings.evaluation.split}
    return Summary(values={**values, "evaluation_size": len(examples)}, tables={"sample": _sample(examples)})


EXAMPLES = Step(
    "examples",
    "The pool of training examples to retrieve from, and a holdout for tuning and promotion.",
    _build_examples,
    reads=lambda run: {"pool": _content(run.data.pool), "holdout": _content(run.data.holdout)},
)

EVALUATION_SET = Step(
    "evaluation_set",
    "The examples that every method is asked to answer.",
    _build_evaluation_set,
    reads=lambda run: {"evaluation_set": _content(run.data.evaluation_set)} | run.settings.pick("evaluation.split"),
)
