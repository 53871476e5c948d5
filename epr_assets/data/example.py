"""The unit of all data: an input with its output."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from epr_assets import hashing

Split = Literal["train", "dev", "test"]


@dataclass(frozen=True)
class Example:
    """A query is an example whose output is empty."""

    input: str
    output: str = ""
    context: str = ""
    occurrence: int = 0

    @cached_property
    def id(self) -> str:
        return f"{hashing.fingerprint(self.input, self.output, self.context)}-{self.occurrence}"

    @property
    def input_text(self) -> str:
        """What a retriever may read of a query."""
        return f"{self.input}\n{self.context}" if self.context else self.input

    @property
    def pair_text(self) -> str:
        return f"{self.input_text}\t{self.output}"

    def as_query(self) -> "Example":
        return Example(self.input, context=self.context)


def number_repeats(examples: Iterable[Example]) -> list[Example]:
    """Count up the occurrences of identical examples, so that each has an id of its own."""
    seen: Counter[Example] = Counter()
    numbered = []
    for example in examples:
        numbered.append(replace(example, occurrence=seen[example]) if seen[example] else example)
        seen[example] += 1
    return numbered


def write_examples(path: Path, examples: Sequence[Example]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    columns = ("id", "input", "output", "context", "occurrence")
    pq.write_table(pa.table({name: [getattr(example, name) for example in examples] for name in columns}), path)


def read_examples(path: Path) -> list[Example]:
    import pyarrow.parquet as pq

    table = pq.ParquetFile(path).read(columns=["input", "output", "context", "occurrence"])
    return [Example(**row) for row in table.to_pylist()]
