"""Times a million rows from `epr add` to a champion, beside 100,000, and an LM cache of 7 million scores.

The LM is a tiny one and training is short, since neither grows with the rows. The encoder is cut to one thin layer.
"""

import contextlib
import csv
import json
import os
import random
import sqlite3
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import inputs
from benchmarks.command import epr
from benchmarks.measure import Options, Row, timed
from epr_assets.data import demo
from epr_assets.lm.cache import ResultCache
from tests.tiny_models import save_tiny_lm

_SHORT = ["labels.queries=20", "training.plus_queries=64", "training.plus_epochs=1", "evaluation.size=20"]
_SHORT += ["holdout.size=20", "prompt.answer_tokens=8"]
_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]


def rows(options: Options) -> list[Row]:
    small, large = (100, 200) if options.toy else (100_000, 1_000_000)
    with TemporaryDirectory() as scratch, inputs.encoder_name(options) as name:
        folder = Path(scratch)
        encoder, lm = _one_layer(name, folder / "encoder"), save_tiny_lm(folder / "lm", context=2048)
        (few, their_peak), (many, peak) = (to_a_champion(folder / str(n), n, lm, encoder) for n in (small, large))
        work, beside = f"from epr add to a champion, {large:,} rows", f"{small:,} rows"
        return [
            Row(work, beside, many, few, "s", many / few),
            Row(f"{work}: peak memory", beside, peak, their_peak, "GB", peak / their_peak),
            _cache(folder, 1000 if options.toy else 7_000_000),
        ]


def to_a_champion(folder: Path, size: int, lm: str, encoder: str) -> tuple[float, float]:
    """Return the seconds and the peak gigabytes. Each input gets a made-up name, so that none repeats another."""
    folder.mkdir()
    rng = random.Random(0)
    with (folder / "log.csv").open("w", newline="") as file:
        csv.writer(file).writerow(["input", "output"])
        csv.writer(file).writerows(
            (f"{example.input} for {''.join(rng.choices(_SYLLABLES, k=3))}", example.output)
            for example in demo.generate("train", size)
        )
    models = [f"lm.scoring={lm}", f"training.encoder={encoder}", f"retrieval.sbert_model={encoder}"]
    added = epr(folder, "add", "log", "log.csv")
    run = epr(folder, "run", "log", "--json", *(f"--set={setting}" for setting in (*_SHORT, *models)))
    if json.loads(run.output)["promotions"][0]["champion"] != 1:
        raise AssertionError("The run left no champion.")
    return added.seconds + run.seconds, max(added.peak_gigabytes, run.peak_gigabytes)


def _one_layer(name: str, folder: Path) -> str:
    """Keep the encoder's width, which sets the memory of an index, and a small part of its work."""
    from transformers import AutoModel, AutoTokenizer

    thin = {"num_hidden_layers": 1, "intermediate_size": 32, "ignore_mismatched_sizes": True}
    AutoModel.from_pretrained(name, **thin).save_pretrained(folder)
    AutoTokenizer.from_pretrained(name).save_pretrained(folder)
    return str(folder)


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
