"""Times BM25 beside bm25s and rank-bm25."""

import numpy as np
from rank_bm25 import BM25Okapi

from benchmarks import inputs
from benchmarks.measure import Options, Row, timed
from epr_assets.runtime.bm25 import BM25
from epr_assets.runtime.searcher import TieBreaker
from epr_assets.runtime.words import split_words

TOP = 50
WORK = f"BM25 top {TOP} for a whole pool"


def rows(options: Options) -> list[Row]:
    """Each side splits the words, builds its index and queries it with every output."""
    import bm25s

    pool = inputs.examples(options, "train")
    outputs = [example.output for example in pool]

    def ours() -> np.ndarray:
        ties = TieBreaker(pool)
        rows = zip(pool, BM25(outputs, lowercase=False).scores(outputs), strict=True)
        return np.array([scores[ties.top(example.id, scores, TOP)] for example, scores in rows])

    def by_bm25s(threads: int) -> None:
        words, index = [split_words(output) for output in outputs], bm25s.BM25()
        index.index(words, show_progress=False)
        index.retrieve(words, k=TOP, show_progress=False, n_threads=threads)

    okapi, sample = BM25Okapi([split_words(output) for output in outputs]), outputs[:40]
    fast = timed(ours, repeats=2, warm_up=lambda: None)
    peer = min(timed(lambda n=threads: by_bm25s(n), repeats=1, warm_up=lambda: None).seconds for threads in (0, -1))
    slow = timed(lambda: [np.sort(okapi.get_scores(split_words(text)))[::-1][:TOP] for text in sample], repeats=1)
    gap = float(np.abs(fast.result[: len(sample)] - slow.result).max())
    if gap > 1e-6:
        raise AssertionError(f"BM25 scores differ from rank-bm25's by {gap}.")
    rate, slow_rate = len(pool) / fast.seconds, len(sample) / slow.seconds
    other_idf = "the better of one and all threads; its idf is another, so scores are not compared"
    return [
        Row(WORK, "bm25s", rate, len(pool) / peer, "queries/s", peer / fast.seconds, other_idf),
        Row(WORK, "rank-bm25", rate, slow_rate, "queries/s", rate / slow_rate, f"40 queries, within {gap:.0e}"),
    ]
