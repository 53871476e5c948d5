"""Copies a log so that only a random sample of its assistant turns are examples, half of them calls.

Usage: python docs/scripts/sample_turns.py dev.jsonl.gz 300 > sample.jsonl
"""

import gzip
import json
import random
import sys


def main(path: str, count: int) -> None:
    with gzip.open(path, "rt", encoding="utf-8") as file:
        rows = [json.loads(line) for line in file]
    replies = [turn for row in rows for turn in row["messages"] if turn["role"] == "assistant"]
    for turn in replies:
        turn["weight"] = 0
    for wants_calls in (True, False):
        alike = [turn for turn in replies if bool(turn.get("tool_calls")) == wants_calls]
        for turn in random.Random(0).sample(alike, count // 2):
            del turn["weight"]
    for row in rows:
        print(json.dumps(row))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
