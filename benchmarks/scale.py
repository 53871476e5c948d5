"""This measures time and peak memory at MTOP's size and at ten times that, and an LM cache of 7 million scores."""

import contextlib
import multiprocessing
import os
import random
import resource
import sqlite3
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import inputs
from benchmarks.measure import Options, Row, timed
from epr_assets.config.project import Project
from epr_assets.home import Home
from epr_assets.lm.cache import ResultCache
from epr_assets.pipeline.pipeline import Pipeline, Resources

_SHOWN = ("candidate_sets", "cbr/faiss_index", "cbr/prompts", "bm25/prompts")


def rows(options: Options) -> list[Row]:
    sizes = (60, 120) if options.toy else (15_000, 150_000)
    with TemporaryDirectory() as folder, inputs.model_name(options) as lm:
        with inputs.encoder_name(options) as name:
            encoder = _one_layer(name, Path(folder, "encoder"))
        found = []
        for size in sizes:
            # A process of its own, so that its peak is that of one size.
            with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process:
                seconds, peak = process.submit(_run, Path(folder), size, lm, encoder).result()
            found += [Row(f"{key}, {size:,} rows", "", seconds[key], None, "s", None) for key in _SHOWN]
            found.append(Row(f"peak memory of those, {size:,} rows", "", peak, None, "GB", None))
        return [*found, _cache(Path(folder), 1000 if options.toy else 7_000_000)]


def _one_layer(name: str, folder: Path) -> str:
    """One layer has the encoder's width, which sets the memory of an index, and takes a small part of its time."""
    from transformers import AutoModel, AutoTokenizer

    AutoModel.from_pretrained(name, num_hidden_layers=1).save_pretrained(folder)
    AutoTokenizer.from_pretrained(name).save_pretrained(folder)
    return str(folder)


def _run(folder: Path, size: int, lm: str, encoder: str) -> tuple[dict[str, float], float]:
    """Every pool example gets 50 candidates. The encoder is then trained on a few, since only its index is measured."""
    settings = {"data.demo_rows": size, "data.pool_size": "all", "data.merge_repeats": False, "lm.scoring": lm}
    settings |= {"training.encoder": encoder, "training.epochs": 1, "labels.candidates": 50, "prompt.max_examples": 8}
    seconds = {}
    for queries, keys in (("all", _SHOWN[:1]), (32, _SHOWN[1:])):
        overrides = settings | {"labels.queries": queries, "evaluation.size": min(1000, size // 10)}
        project = Project.load(folder)
        pipeline = Pipeline(project, "demo", Resources.at(Home(folder)), overrides)
        with contextlib.closing(pipeline):
            for key in pipeline.lineage(keys):
                started = time.perf_counter()
                pipeline.materialize(key)
                seconds.setdefault(key, time.perf_counter() - started)
    unit = 1 if sys.platform == "darwin" else 1024
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def _cache(folder: Path, size: int) -> Row:
    def miss_and_store(cache: ResultCache) -> None:
        for _ in range(2000):
            cache.get(key := os.urandom(16))
            cache.put(key, -1.0)

    empty, full = ResultCache(folder / "empty.sqlite"), ResultCache(folder / "full.sqlite")
    with contextlib.closing(sqlite3.connect(full.path)) as database, database:
        keys = ((number * 2**64 // size).to_bytes(8) + random.randbytes(8) for number in range(size))
        database.executemany("INSERT INTO results VALUES (?, -1.5)", ((key,) for key in keys))
    ours, theirs = (timed(lambda cache=cache: miss_and_store(cache)).seconds / 2000 * 1e6 for cache in (full, empty))
    work = f"looking up and storing a score, {size:,} cached"
    return Row(work, "an empty cache", ours, theirs, "µs", ours / theirs)
