import subprocess
import sys

import pytest

from benchmarks.__main__ import LARGE_PARTS, PARTS
from tests.servers import ROOT


@pytest.mark.slow
def test_every_benchmark_runs_at_toy_size_and_agrees_with_its_peer():
    command = [sys.executable, "-m", "benchmarks", *PARTS, *LARGE_PARTS, "--toy", "--paper-size"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for work in (
        "lm-evaluation-harness",
        "generate",
        "bm25s",
        "cold start",
        "trainer",
        "again, unchanged",
        "two runs at once",
        "2.7B",
        "peak memory",
    ):
        assert work in done.stdout
