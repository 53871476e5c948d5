"""Tests of the report store evaluations here directly, in the form in which a pipeline stores them."""

import csv
import html
import re
from statistics import fmean
from unittest.mock import patch

from epr_assets import hashing
from epr_assets.evaluation.statistics import interval
from epr_assets.files import write_rows
from epr_assets.home import Home
from epr_assets.report.results import VERDICTS_FILE
from epr_assets.report.write import PAGE, write_report
from epr_assets.store import Manifest, Store, Summary

NEW_YEAR = 1_767_225_600
"""2026-01-01 00:00 UTC. Each evaluation is stored an hour after the one before."""

LM = {"model": "lm", "revision": "a" * 16, "dtype": "auto"}
EVERY_METHOD = {
    "pool": "b" * 16,
    "holdout": "c" * 16,
    "evaluation_set": "d" * 16,
    "evaluation.split": "dev",
    "prompt.max_examples": 8,
    "prompt.context_tokens": 2048,
    "prompt.answer_tokens": None,
    "template": {"pattern": "{input}\t{output}\n", "instruction": "", "numbered_steps": False},
    "lm.inference": [LM],
    "evaluation.metric": ["em", ""],
    "profile": "quick",
}
TRAINED = {"retrieval.lowercase": True, "lm.scoring": LM, "training.seed": 0}
OWN = {"random": {"retrieval.seed": 0}, "epr": TRAINED, "epr_plus": TRAINED}


def verdict(number, score, **changed):
    usual = {
        "id": f"id{number}",
        "input": f"input {number}",
        "gold": f"gold {number}",
        "prediction": f"gold {number}" if score else f"guess {number}",
        "score": float(score),
        "prompt": f"an example\tits output\n\ninput {number}\t",
        "tools": "",
        "hit_inputs": ["an example"],
        "hit_outputs": ["its output"],
        "group": f"input {number}",
        "fault": "",
        "pattern_in_pool": True,
        "cause": "" if score else changed.get("fault", "not_shown"),
    }
    return usual | changed


def read_results(home):
    with (home.report / "results.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


class Shelf:
    def __init__(self, folder):
        self.home, self._hours = Home(folder / ".epr"), 0

    def add(
        self,
        method,
        scores=(1, 0, 0, 0),
        changed=None,
        dataset="own",
        verdicts=None,
        without=None,
        above=(),
        tables=(),
        **about,
    ):
        """Store an evaluation, whose settings are the usual ones but for those `changed` and one it is `without`."""
        verdicts = verdicts or [verdict(*pair) for pair in enumerate(scores)]
        scores = [row["score"] for row in verdicts]
        read = EVERY_METHOD | OWN.get(method, {"retrieval.lowercase": True}) | (changed or {})
        read.pop(without, None)
        lms = [identity["model"] for identity in read["lm.inference"]]
        read.setdefault("tokenizers", [{"lm": lm, "tokenizer": {"model": lm, "revision": "e" * 16}} for lm in lms])

        def row(lm):
            return {
                "dataset": dataset,
                "method": method,
                "lm": lm,
                "scoring_lm": read.get("lm.scoring", {}).get("model"),
                "max_examples": read["prompt.max_examples"],
                "profile": read["profile"],
                "split": "dev",
                "metric": read["evaluation.metric"][0],
                "value": fmean(scores),
                **dict(zip(("low", "high"), interval(scores), strict=True)),
                "n": len(scores),
            }

        def build(folder):
            write_rows(folder / VERDICTS_FILE, [{"lm": lm} | one for lm in lms for one in verdicts])
            values = {"pool": "40 of 40 rows", "answered": f"{len(scores)} of {len(scores)} rows"}
            tokens = [{"lm": lm, "mean": 100 + 50 * read["prompt.max_examples"]} for lm in lms]
            return Summary(
                values=values | about, tables={"results": list(map(row, lms)), "prompt_tokens": tokens} | dict(tables)
            )

        reads = {name: read[name] for name in ("evaluation.metric", "profile")}
        upstream = {name: value for name, value in read.items() if name not in reads}
        needs = {one.manifest.key: one.manifest.fingerprint for one in above}
        return self.write(f"{method}/evaluation", build, dataset=dataset, reads=reads, upstream=upstream, needs=needs)

    def write(self, key, build, **fields):
        manifest = Manifest(key=key, fingerprint=hashing.fingerprint(self._hours), **fields)
        with patch("time.time", return_value=NEW_YEAR + 3600 * self._hours):
            self._hours += 1
            return Store(self.home.artifacts).write(manifest, build)

    def results(self, method):
        """Return the method's rows of results.csv."""
        write_report(self.home)
        return [row for row in read_results(self.home) if row["method"] == method]

    def page(self, **options):
        write_report(self.home, **options)
        return (self.home.report / PAGE).read_text(encoding="utf-8")

    def tables(self, **options):
        """Return the text of the page's tables of results, with their headings."""
        sections = " ".join(re.findall(r"<section>.*?</section>", self.page(**options), re.DOTALL))
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", sections)).split())
