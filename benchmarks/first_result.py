"""This times a first run from an empty home, beside the same commands in the first release, which git supplies."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import inputs
from benchmarks.measure import Options, Row
from tests.servers import ROOT

RELEASE = "f5b1435"
_EPR = [sys.executable, "-c", "from dagster_project.cli import main; main()"]


def rows(options: Options) -> list[Row]:
    """banking77 is read from `own/banking77` in `EPR_DATA_DIR`, as its makers' `train.csv` and `test.csv`."""
    files = Path(os.environ.get("EPR_DATA_DIR", ""), "own", "banking77").resolve()
    add = ["add", "banking77", str(files / "train.csv"), "--dev", str(files / "test.csv")]
    runs = {}
    if files.exists() and not options.toy:
        runs["from epr add to a champion, banking77"] = ([add], "banking77")
    else:
        print("banking77 is left out. It needs own/banking77 in EPR_DATA_DIR, and no --toy.", file=sys.stderr)
    runs["epr run demo"] = ([], "demo")
    if not has_release():
        print(f"first_result is left out. It needs a clone whose history holds {RELEASE}.", file=sys.stderr)
        return []
    found = []
    with TemporaryDirectory() as release, inputs.small_run(options) as small:
        subprocess.run(["git", "archive", RELEASE, "-o", archive := f"{release}/code.tar"], cwd=ROOT, check=True)
        shutil.unpack_archive(archive, release)
        for work, (before, dataset) in runs.items():
            commands = [*before, ["run", dataset, "--json", *(small if options.toy else [])]]
            (ours, our_result), (theirs, their_result) = (_run(code, commands) for code in (str(ROOT), release))
            found.append(Row(work, RELEASE, ours, theirs, "s", theirs / ours, f"{our_result}; then {their_result}"))
    return found


def has_release() -> bool:
    return not subprocess.run(["git", "cat-file", "-e", RELEASE], cwd=ROOT, capture_output=True).returncode


def _run(code: str, commands: list[list[str]]) -> tuple[float, str]:
    """Give the seconds that the commands take with the source in the folder `code`, and the trained method's figure."""
    with TemporaryDirectory() as folder:
        environment, start = inputs.own_home(folder) | {"PYTHONPATH": code}, time.perf_counter()
        for command in commands:
            output = subprocess.run([*_EPR, *command], cwd=folder, env=environment, stdout=subprocess.PIPE, check=True)
        seconds = time.perf_counter() - start
    (result,) = (row for row in json.loads(output.stdout)["results"] if row["method"].startswith("epr"))
    return seconds, "{method} {value:.1%} ({low:.1%} to {high:.1%}, n = {n})".format(**result)
