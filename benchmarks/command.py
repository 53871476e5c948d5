"""Runs the `epr` command as a user does, and measures its time and its peak memory."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]


@dataclass(frozen=True)
class Finished:
    seconds: float
    peak_gigabytes: float
    output: str


def epr(folder: Path, *arguments: str) -> Finished:
    """Run a command that keeps all its state in the folder. Its progress goes to our standard error."""
    elsewhere = ("MLFLOW_TRACKING_URI", "DAGSTER_HOME")
    environment = {name: value for name, value in os.environ.items() if name not in elsewhere}
    environment |= {"EPR_HOME": str(folder / ".epr"), "PYTHONPATH": str(ROOT)}
    command, start = [sys.executable, "-m", "benchmarks.command", *arguments], time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    output, _, peak = done.stdout.rstrip().rpartition("\n")
    return Finished(time.perf_counter() - start, float(peak), output)


if __name__ == "__main__":
    import resource

    # A process starts with its parent's peak, so the command runs as the child of this small one.
    subprocess.run([sys.executable, "-c", "from dagster_project.cli import main; main()", *sys.argv[1:]], check=True)
    print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9)
