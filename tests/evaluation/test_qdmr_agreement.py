"""Our verdicts on real and rewritten predictions agree with the official scorers'. `pytest -s` prints the figures."""

import gzip
import json
import os
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from statistics import mean
from typing import Any

import pytest

from epr_assets.evaluation.qdmr.lf_em import lf_em
from epr_assets.evaluation.qdmr.nem import canonical_labels, nem, rewrite
from epr_assets.evaluation.qdmr.nem_tagger import Word
from epr_assets.evaluation.qdmr.steps import MalformedError, exact_match, split_steps

SAMPLE_EVERY = 5
Row = dict[str, Any]
METRICS: dict[str, Callable[[Row], bool]] = {
    "em": lambda row: exact_match(row["gold"], row["prediction"]),
    "lf_em": lambda row: lf_em(row["question"], row["gold"], row["prediction"]),
    "nem": lambda row: nem(row["gold"], row["prediction"]),
}


def read(name: str) -> list[Row]:
    if not (root := os.environ.get("EPR_DATA_DIR")):
        pytest.skip("EPR_DATA_DIR is unset, and the official scorers' verdicts are not in the repository")
    path = Path(root, "break-metrics", f"{name}.jsonl.gz")
    if not path.exists():
        pytest.skip(f"the official scorers' output is not at {path}")
    with gzip.open(path) as lines:
        return [json.loads(line) for line in lines]


@pytest.mark.parametrize(("metric", "floor"), [("em", 1.0), ("lf_em", 0.995), ("nem", 0.96)])
def test_verdicts_agree_with_the_official_ones(metric: str, floor: float) -> None:
    rows = [row for row in read("verdicts") if row[metric] is not None]
    pairs = [(METRICS[metric](row), row[metric]) for row in rows]
    real = [pair for pair, row in zip(pairs, rows, strict=True) if row["origin"].startswith("real")]
    # The tagger's word lists and rules were chosen on the questions with an even checksum. Keep the others unseen.
    held_out = [pair for pair, row in zip(pairs, rows, strict=True) if zlib.crc32(row["question_id"].encode()) % 2]
    for name, part in (("all", pairs), ("real", real), ("held out", held_out)):
        agreement = mean(ours == theirs for ours, theirs in part)
        score, official = map(mean, zip(*part, strict=True))
        print(f"{metric}, {len(part)} {name}: agreement {agreement:.2%}, score {score:.2%}, official {official:.2%}")
        assert agreement >= floor


def test_given_the_official_tags_nem_rules_give_the_official_normal_forms() -> None:
    analyses = {
        row["step"]: [
            Word(token["text"], token["lemma"], token["tag"], token["head"], token["dep"] in ("compound", "amod"))
            for token in row["tokens"]
        ]
        for row in read("step-tags")
    }
    official = {
        tuple(re.sub(r"#(\d+)", r"@@\1@@", step.lower()) for step in split_steps(row[side])): forms[f"nem_{side}"]
        for row, forms in zip(read("verdicts"), read("forms"), strict=True)
        for side in ("gold", "prediction")
    }
    sample = list(official.items())[::SAMPLE_EVERY]
    compared = 0
    for steps, form in sample:
        try:
            labels = canonical_labels(rewrite([analyses[step] for step in steps]))
        except MalformedError:
            continue
        assert " @@SEP@@ ".join(labels).lower() == form.lower(), steps
        compared += 1
    print(f"{compared} of {len(sample)} normal forms compared")
    assert compared >= 0.98 * len(sample)
