"""`examples` and `evaluation_set` are the first assets. All others are made from them."""

from functools import cached_property
from pathlib import Path

from epr_assets.data.selection import EvaluationData, TrainingData
from epr_assets.runtime.example import Example, read_examples, write_examples
from epr_assets.steps.step import step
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
        """The positions in candidate sets and labels refer to this list: the pool, and then the holdout."""
        return self.pool + self.holdout


class EvaluationSet(Artifact):
    key, table = "evaluation_set", "examples.parquet"

    @cached_property
    def examples(self) -> list[Example]:
        return read_examples(self.path / "examples.parquet")


@step(Examples)
def examples(folder: Path, data: TrainingData) -> Summary:
    """Training rows are split into the pool, which is retrieved from, and a holdout for tuning and promotion."""
    write_examples(folder / "pool.parquet", data.pool)
    write_examples(folder / "holdout.parquet", data.holdout)
    values: Values = {
        "source": data.rows.origin,
        "pool_size": len(data.pool),
        "holdout_size": len(data.holdout),
        "distinct_outputs": len({example.output for example in data.pool}),
    }
    return Summary(values=values)


@step(EvaluationSet)
def evaluation_set(folder: Path, data: EvaluationData) -> Summary:
    """Every method is asked to answer this sample of the dev, test or holdout examples."""
    write_examples(folder / "examples.parquet", data.examples)
    values: Values = {"source": data.rows.origin, "split": data.settings.split, "evaluation_size": len(data.examples)}
    return Summary(values=values)
