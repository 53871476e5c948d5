"""Ticks of the sensor `freshness` on a large dataset that has not changed, beside one that has to read it."""

import contextlib
import csv
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import dagster as dg

from benchmarks.measure import Options, Row
from dagster_project.definitions import defs
from dagster_project.instance import open_instance
from epr_assets.hashing import fingerprint
from epr_assets.home import Home


def rows(options: Options) -> Iterator[Row]:
    """Each figure is one tick's CPU time, which other load on the machine does not change."""
    count = 200 if options.toy else 1_000_000
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), mock.patch.dict(os.environ):
        os.environ["EPR_HOME"] = os.environ["DAGSTER_HOME"] = folder
        with Path("big.csv").open("w", newline="") as file:
            examples = ((f"ask {fingerprint(n)} about topic{n % 50}", f"label{n % 50}") for n in range(count))
            csv.writer(file).writerows([("input", "output"), *examples])
        Path("epr.toml").write_text('[datasets.big]\ntrain = "big.csv"\n')
        repository, cursors = defs().get_repository_def(), dict[str, str | None]()
        with open_instance(Home.from_environment()) as instance:

            def tick(name: str) -> float:
                with dg.build_sensor_context(instance, cursors.get(name), repository_def=repository) as context:
                    start = time.process_time()
                    cursors[name] = repository.get_sensor_def(name).evaluate_tick(context).cursor
                    return time.process_time() - start

            reading, idle = tick("freshness"), tick("freshness")
            instance.add_run(dg.DagsterRun("compare", status=dg.DagsterRunStatus.SUCCESS))
            time.sleep(2.1)
            ticks = {"nothing has happened": idle, "a run has ended": tick("freshness")}
    for when, seconds in ticks.items():
        yield Row(
            f"a tick of `freshness` on {count:,} rows, when {when}",
            "one that reads the file",
            seconds,
            reading,
            "s",
            reading / seconds,
        )
