"""This times `add` and `remove` in a large pool beside a small one. The encoder's own time is left out."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np

from benchmarks import inputs
from benchmarks.index import Encoded
from benchmarks.measure import Options, Row, timed
from epr_assets import PromptRetriever
from epr_assets.runtime.bm25 import LexicalSearcher
from epr_assets.runtime.dense import DenseSearcher
from epr_assets.runtime.example import Example
from epr_assets.runtime.packing import Packer, Tokens
from epr_assets.runtime.searcher import Searcher
from epr_assets.runtime.template import Template

SMALL, EDITS, REPEATS = 2000, 200, 9


def rows(options: Options) -> list[Row]:
    large, examples = 4000 if options.toy else 130_000, inputs.examples(options, "train")
    with inputs.encoder_name(options) as name:
        packer = Packer(Template(), Tokens.from_model(name), 2048, 128, 8, False)
    texts = [Example(f"{one.input} {n}", one.output) for n, one in zip(range(large), cycle(examples))]
    numbers = [Example(str(n), "x") for n in range(large)]
    encoded = Encoded(np.random.default_rng(0).standard_normal((large, 384), dtype=np.float32))
    kinds = {
        "BM25": [LexicalSearcher(texts[:size], True, True) for size in (large, SMALL)],
        "dense": [DenseSearcher.build(numbers[:size], encoded) for size in (large, SMALL)],
    }
    found = []
    for kind, searchers in kinds.items():
        ours, theirs = (_time(searcher, packer) for searcher in searchers)
        work = f"one add and one remove, {kind}, pool of {large:,}"
        found.append(Row(work, f"a pool of {SMALL:,}", ours, theirs, "µs", ours / theirs))
    return found


def _time(searcher: Searcher, packer: Packer) -> float:
    retriever = PromptRetriever(searcher, packer)
    batches = (searcher.pool[start : start + EDITS] for start in range(0, SMALL, EDITS))

    def edit(examples: Sequence[Example]) -> None:
        for example in examples:
            retriever.add(example.input, "corrected")
            if retriever.remove(example.input, example.output) != 1:
                raise AssertionError(f"{example.input!r} was not removed.")

    return timed(lambda: edit(next(batches)), REPEATS).seconds / EDITS * 1e6
