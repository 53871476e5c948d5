"""SMCalFlow 2.0 (Semantic Machines 2020) pairs dialogue turns, read here without their history, with programs."""

import json
from collections.abc import Iterator
from typing import TextIO

from epr_assets.data.benchmark import Archive, Benchmark, SplitFile
from epr_assets.runtime.example import Example

_FOLDER = (
    "https://raw.githubusercontent.com/microsoft/task_oriented_dialogue_as_dataflow_synthesis/"
    "bbd16fe69687b1052a7b5937ee7d20b641f2e642/datasets/SMCalFlow-2.0"
)


def _parse(text: TextIO) -> Iterator[Example]:
    for number, line in enumerate(text, 1):
        if not line.strip():
            continue
        try:
            for turn in json.loads(line)["turns"]:
                yield Example(" ".join(turn["user_utterance"]["original_text"].split()), turn["lispress"].strip())
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"line {number} is not a whole SMCalFlow dialogue") from error


def _file(name: str, sha256: str, rows: int) -> SplitFile:
    member = f"{name}.dataflow_dialogues.jsonl"
    return SplitFile(f"smcalflow/{member}.zip", Archive(f"{_FOLDER}/{member}.zip", sha256), member, rows)


SMCALFLOW = Benchmark(
    "smcalflow",
    {
        "train": _file("train", "2beb5fd51056999051081300aea33fdf228378fa214f915f6167cb4924e23d28", 133_584),
        "dev": _file("valid", "934630242caadae80a0702e940f09ccec9f9f94422a842df06e2c5b46cfbd0d8", 14_751),
    },
    _parse,
)
