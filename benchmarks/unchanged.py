"""This times `epr run` with nothing changed. The first run is small, but leaves all the assets of a real one."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import inputs
from benchmarks.measure import Options, Row, timed


def rows(options: Options) -> list[Row]:
    with TemporaryDirectory() as folder, inputs.small_run(options) as small:
        command = [str(Path(sys.executable).with_name("epr")), "run", "demo" if options.toy else "mtop", *small]
        env = inputs.own_home(folder)

        def run() -> str:
            return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=True).stderr

        again = timed(run, repeats=1 if options.toy else 3)
    if "nothing to compute" not in again.result:
        raise AssertionError(f"The second run computed something:\n{again.result}")
    return [Row("epr run with nothing changed", "", again.seconds, None, "s", None)]
