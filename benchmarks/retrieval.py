"""This times BM25 beside bm25s and rank-bm25, and one `select` beside a bare encoder pass and FAISS search."""

from collections.abc import Sequence

import faiss
import numpy as np
import torch
from rank_bm25 import BM25Okapi
from transformers import AutoModel, AutoTokenizer

from benchmarks import inputs
from benchmarks.measure import Options, Row, timed
from epr_assets import PromptRetriever
from epr_assets.encoders.dual_encoder import DualEncoder
from epr_assets.serving.bm25 import BM25
from epr_assets.serving.dense import DenseSearcher
from epr_assets.serving.example import Example
from epr_assets.serving.packing import Packer
from epr_assets.serving.ranking import TieBreaker
from epr_assets.serving.template import Template
from epr_assets.serving.tokens import Tokens
from epr_assets.serving.words import split_words

TOP = 50
WORK = f"BM25 top {TOP} for a whole pool"


def rows(options: Options) -> list[Row]:
    pool = inputs.examples(options, "train")
    return [*_bm25(pool), _selecting(options, pool)]


def _bm25(pool: Sequence[Example]) -> list[Row]:
    """Each side splits the words, builds its index and queries it with every output."""
    import bm25s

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
        Row(WORK, "bm25s", rate, len(pool) / peer, "queries/s", peer / fast.seconds, "1x", other_idf),
        Row(WORK, "rank-bm25", rate, slow_rate, "queries/s", rate / slow_rate, "100x", f"40 queries, within {gap:.0e}"),
    ]


def _selecting(options: Options, examples: Sequence[Example]) -> Row:
    size, texts = 1000 if options.toy else 130_000, [example.input for example in examples[:50]]
    with inputs.encoder_name(options) as name:
        model, tokenizer = AutoModel.from_pretrained(name), AutoTokenizer.from_pretrained(name)
        encoder, packer = (
            DualEncoder.pretrained(name, None, 256),
            Packer(Template(), Tokens.from_model(name), 2048, 128, 8, False),
        )
    # An exact search takes as long over random vectors as over real ones.
    index = faiss.IndexFlatIP(model.config.hidden_size)
    index.add(np.random.default_rng(0).standard_normal((size, index.d), dtype=np.float32))
    retriever = PromptRetriever(DenseSearcher([Example(str(n), "x") for n in range(size)], encoder, index), packer)

    @torch.inference_mode()
    def bare(text: str) -> list[int]:
        vector = model(**tokenizer(text, return_tensors="pt")).last_hidden_state[:, 0]
        return list(index.search(vector.numpy(), 8)[1][0])

    ours = timed(lambda: [[int(hit.input) for hit in retriever.select(text)] for text in texts])
    theirs = timed(lambda: [bare(text) for text in texts])
    if ours.result != theirs.result:
        raise AssertionError("select gives other hits than a bare search.")
    each, bare_each = (timing.seconds / len(texts) * 1000 for timing in (ours, theirs))
    work, beside = f"selecting for one input, pool of {size:,}", "a bare encoder pass and FAISS search"
    return Row(
        work, beside, each, bare_each, "ms", each / bare_each, "at most 1.2x", f"the same hits for {len(texts)} inputs"
    )
