"""Times a correction in a pool of 100,000, and a search after 1,000 corrections beside one after none.

The dense pool holds noisy copies of 3,000 real vectors, which spares encoding it. Queries and corrections are encoded
on ONNX Runtime, as a server encodes them.
"""

import statistics
import time
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import inputs
from benchmarks.measure import Options, Row
from epr_assets.runtime.bm25 import LexicalSearcher
from epr_assets.runtime.dense import DenseSearcher
from epr_assets.runtime.example import Example
from epr_assets.runtime.packing import Packer, Tokens
from epr_assets.runtime.retriever import Retriever
from epr_assets.runtime.searcher import Searcher
from epr_assets.runtime.template import Template
from epr_assets.server.editing import Editor
from epr_assets.training.encoders.on_torch import OnTorch, read_encoder
from epr_assets.training.encoders.sbert import SentenceEncoder

ENCODED, QUERIES, REPEATS = 3000, 200, 5


def rows(options: Options) -> list[Row]:
    size, count = (1000, 20) if options.toy else (100_000, 1000)
    examples = inputs.examples(options, "train")[:ENCODED]
    pool = [Example(f"{one.input} {n}", one.output) for n, one in enumerate(islice(cycle(examples), size))]
    queries = [one.input for one in inputs.examples(options, "dev")[: 5 if options.toy else QUERIES]]
    with inputs.encoder_name(options) as name, TemporaryDirectory() as folder:
        OnTorch(SentenceEncoder(name)).save(Path(folder, "encoder"))
        encoder, packer = (
            read_encoder(Path(folder, "encoder")),
            Packer(Template(), Tokens.from_model(name), 2048, 128, 8, False),
        )
        real = encoder.embed_pool(examples)
        vectors = np.resize(real, (size, real.shape[1]))
        vectors += 0.01 * np.random.default_rng(0).standard_normal(vectors.shape, dtype=np.float32)
        searchers = {"BM25": LexicalSearcher(pool, True, True), "dense": DenseSearcher.build(pool, encoder, vectors)}
        return [
            row
            for kind, searcher in searchers.items()
            for row in _measure(kind, searcher, packer, pool[:: size // count - 1][:count], queries, Path(folder, kind))
        ]


def _measure(
    kind: str, searcher: Searcher, packer: Packer, wrong: Sequence[Example], queries: Sequence[str], file: Path
) -> list[Row]:
    plain, writer, reader = (Retriever(searcher, packer) for _ in range(3))
    plain.follow_corrections(file.with_suffix(".none"))
    for retriever in (writer, reader):
        retriever.follow_corrections(file)
    waits, work = [], []
    for example in wrong:
        start, busy = time.perf_counter(), time.process_time()
        made = Editor(writer).correct(example.input, "corrected")
        if reader.select(example.input)[0].id != made.id:
            raise AssertionError(f"The correction of {example.input!r} was not served.")
        waits.append((time.perf_counter() - start) * 1e3)
        work.append((time.process_time() - busy) * 1e3)
    # The two take turns at each query and keep their fastest try, so that other load falls on both alike.
    tries = [[[_select_ms(one, text) for one in (reader, plain)] for text in queries] for _ in range(REPEATS)]
    ours, theirs = np.min(tries, axis=0).mean(axis=0).tolist()
    last, where = sorted(waits[-100:]), f"{kind}, pool of {len(searcher.pool):,}"
    note = f"median of the last {len(last)}; 95th percentile {last[int(0.95 * len(last))]:.1f} ms"
    note += f"; CPU time {statistics.median(work[-100:]):.1f} ms"
    return [
        Row(
            f"a correction, until another retriever serves it: {where}",
            "",
            statistics.median(last),
            None,
            "ms",
            None,
            note,
        ),
        Row(f"select after {len(wrong):,} corrections: {where}", "no corrections", ours, theirs, "ms", theirs / ours),
    ]


def _select_ms(retriever: Retriever, text: str) -> float:
    start = time.perf_counter()
    retriever.select(text)
    return (time.perf_counter() - start) * 1e3
