"""Times two runs at once beside one after the other, with our defaults for threads and with OpenMP's own.

A run is a process that scores, answers and trains for a few seconds. Its imports are not timed, since they take one
thread and would hide the difference.
"""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack

from benchmarks.command import ROOT
from benchmarks.measure import Options, Row
from epr_assets.console import quiet_libraries

ROUNDS = 3
_SPINNING = {"GOMP_SPINCOUNT": "300000", "KMP_BLOCKTIME": "200", "OPENBLAS_THREAD_TIMEOUT": "28"}
"""The libraries' own defaults."""


def rows(options: Options) -> list[Row]:
    from benchmarks import inputs

    with ExitStack() as stack:
        lm, encoder = stack.enter_context(inputs.model_name(options)), stack.enter_context(inputs.encoder_name(options))

        def start(environment: dict[str, str]) -> subprocess.Popen[bytes]:
            command, pipe = [sys.executable, "-m", "benchmarks.sharing", lm, encoder], subprocess.PIPE
            process = subprocess.Popen(command, cwd=ROOT, env=os.environ | environment, stdin=pipe, stdout=pipe)
            return stack.enter_context(process)

        ours, spinning = ([start(environment) for _ in range(2)] for environment in ({}, _SPINNING))
        for process in (*ours, *spinning):
            process.stdout.readline()
        for process in (*ours, *spinning):
            _seconds([process])
        rounds = [[_seconds(some) for some in (ours[:1], spinning[:1], ours)] for _ in range(ROUNDS)]
        alone, spinning_alone, together = map(min, zip(*rounds, strict=True))
        spinning_together = _seconds(spinning)
    note = f"where idle threads spin: {spinning_together / (2 * spinning_alone):.2f}x"
    return [
        Row("two runs at once", "one after the other", together, 2 * alone, "s", together / (2 * alone), note),
        Row("one run alone", "idle threads that spin", alone, spinning_alone, "s", alone / spinning_alone),
    ]


def _seconds(processes: Sequence[subprocess.Popen[bytes]]) -> float:
    """Have each process do its work once, all at the same time."""
    start = time.perf_counter()
    for process in processes:
        process.stdin.write(b"\n")
        process.stdin.flush()
    if not all(process.stdout.readline() for process in processes):
        raise AssertionError("A run died.")
    return time.perf_counter() - start


def _work_on_request(lm_name: str, encoder_name: str) -> None:
    quiet_libraries()
    from epr_assets.data.demo import generate
    from epr_assets.lm.local.lm import LocalLM
    from epr_assets.runtime.bm25 import BM25
    from epr_assets.runtime.template import Template
    from epr_assets.training.encoders.dual_encoder import DualEncoder
    from epr_assets.training.labels import find_candidates, make_labels
    from epr_assets.training.loop import Schedule, Trainer
    from epr_assets.training.recipes import Triples

    pool, lm, encoder = generate("train", 32), LocalLM(lm_name), DualEncoder.pretrained(encoder_name, None, 256)
    outputs = [example.output for example in pool]
    labels = make_labels(find_candidates(pool, 32, range(32), BM25(outputs).scores(outputs), 4, None), pool, 1, False)
    print(flush=True)
    for _ in sys.stdin:
        lm.score([Template().pair(pool[0], query, score_stop=True) for query in pool[:8]])
        lm.generate([Template().text(pool[:2], pool[2])], 8)
        Trainer(encoder, Triples(encoder, pool, labels, spare_same_output=False), Schedule(1, 1e-4)).fit()
        print(flush=True)


if __name__ == "__main__":
    _work_on_request(*sys.argv[1:])
