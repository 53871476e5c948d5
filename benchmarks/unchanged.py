"""This times `epr run` with nothing changed. The first run is small, but leaves all the assets of a real one."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import inputs
from benchmarks.measure import Options, Row, timed

_SMALL = ["data.pool_size=100", "labels.queries=10", "labels.candidates=2", "training.epochs=1", "evaluation.size=2"]


def rows(options: Options) -> list[Row]:
    with TemporaryDirectory() as folder, inputs.model_name(options) as lm, inputs.encoder_name(options) as encoder:
        settings = [*_SMALL, f"lm.scoring={lm}", f"training.encoder={encoder}"]
        command = [str(Path(sys.executable).with_name("epr")), "run", "demo" if options.toy else "mtop"]
        command += [word for setting in settings for word in ("--set", setting)]
        elsewhere = ("MLFLOW_TRACKING_URI", "DAGSTER_HOME")
        environment = {name: value for name, value in os.environ.items() if name not in elsewhere}

        def run() -> str:
            env = environment | {"EPR_HOME": folder}
            return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=True).stderr

        again = timed(run, repeats=1 if options.toy else 3)
    if "nothing to compute" not in again.result:
        raise AssertionError(f"The second run computed something:\n{again.result}")
    return [Row("epr run with nothing changed", "", again.seconds, None, "s", None, "under 10 s")]
