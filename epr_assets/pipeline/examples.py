"""`examples` and `evaluation_set` are the first assets. All others are made from them."""

from functools import cached_property
from pathlib import Path

from epr_assets import files
from epr_assets.evaluation.analyses import PoolPatterns
from epr_assets.pipeline.step import StepContext, step
from epr_assets.reads.data import EVALUATION_DATA, TRAINING_DATA
from epr_assets.runtime.example import Example, read_examples, write_examples
from epr_assets.store import Artifact, Summary, Values


class Examples(Artifact):
    key, table = "examples", "pool.parquet"

    @cached_property
    def pool(self) -> list[Example]:
        return read_examples(self.path / "pool.parquet")

    @cached_property
    def holdout(self) -> list[Example]:
        return read_examples(self.path / "holdout.parquet")

    @cached_property
    def all(self) -> list[Example]:
        """The pool and then the holdout. Positions in candidate sets and labels refer to this list."""
        return self.pool + self.holdout

    @cached_property
    def patterns(self) -> PoolPatterns:
        return PoolPatterns(self.pool)


class EvaluationSet(Artifact):
    key, table = "evaluation_set", "examples.parquet"

    @cached_property
    def examples(self) -> list[Example]:
        return read_examples(self.path / "examples.parquet")

    @property
    def leaderboard(self) -> list[str]:
        """For BREAK's test split, every input in the file's order. For any other split, none."""
        return list(files.read_json(self.path / "leaderboard.json")["inputs"])


@step(Examples, reads=[TRAINING_DATA])
def examples(ctx: StepContext, folder: Path) -> Summary:
    """Training rows are split into the pool, which is retrieved from, and a holdout for tuning and promotion."""
    data = ctx[TRAINING_DATA]
    write_examples(folder / "pool.parquet", data.pool)
    write_examples(folder / "holdout.parquet", data.holdout, requests=True)
    values: Values = {
        "source": data.rows.origin,
        "pool_size": len(data.pool),
        "holdout_size": len(data.holdout),
        "distinct_outputs": len({example.output for example in data.pool}),
    }
    return Summary(values=values)


@step(EvaluationSet, reads=[EVALUATION_DATA])
def evaluation_set(ctx: StepContext, folder: Path) -> Summary:
    """The sample of the dev, test or holdout examples that every method answers."""
    data = ctx[EVALUATION_DATA]
    write_examples(folder / "examples.parquet", data.examples, requests=True)
    files.write_json(folder / "leaderboard.json", {"inputs": data.leaderboard})
    values: Values = {
        "source": data.origin,
        "split": data.split,
        "evaluation_size": len(data.examples),
        "available": data.available,
        "left_out_as_seen_in_training": data.left_out,
    }
    return Summary(values=values)
