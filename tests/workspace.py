"""A user's project folder, and ways to run `epr` in it."""

import contextlib
import csv
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import tomlkit
from click.testing import CliRunner

from dagster_project.cli import main
from epr_assets.config.keys import nest
from epr_assets.config.project import Project
from epr_assets.data.demo import generate
from epr_assets.home import Home
from epr_assets.pipeline.pipeline import Pipeline, Resources
from tests.servers import answer, mock_server

EPR = str(Path(sys.executable).with_name("epr"))


class Workspace:
    def __init__(self, folder, settings):
        self.folder, self.home = folder, Home(folder / ".epr")
        self.settings, self._datasets = dict(settings), {}
        self.configure({})

    def configure(self, settings, **datasets):
        self.settings |= settings
        self._datasets |= datasets
        tree = nest(self.settings) | ({"datasets": self._datasets} if self._datasets else {})
        (self.folder / "epr.toml").write_text(tomlkit.dumps(tree))

    def write_table(self, name, rows, header=("input", "output")):
        with (self.folder / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([header, *rows])

    def own(self, rows, **entry):
        """The rows become the dataset `own`."""
        self.write_table("own.csv", rows)
        self.configure({}, own={"train": "own.csv", **entry})

    def epr(self, *arguments, code=0):
        with contextlib.chdir(self.folder):
            result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    def json(self, *arguments):
        return json.loads(self.epr(*arguments, "--json").stdout)

    def pipeline(self, dataset="demo", overrides=None, methods=()):
        return Pipeline(Project.load(self.folder), dataset, Resources.at(self.home), overrides, methods)

    def compute(self, dataset, *keys, overrides=None, methods=()):
        """Without Dagster, which is quicker. Returns the pipeline and the keys that had to be computed."""
        with contextlib.closing(self.pipeline(dataset, overrides, methods)) as run:
            return run, [key for key in run.lineage(keys) if run.materialize(key)[1]]

    def process(self, *arguments, code=0, program=EPR, **environment):
        done = subprocess.run(
            [program, *arguments],
            cwd=self.folder,
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert done.returncode == code, done.stderr
        return done

    @contextlib.contextmanager
    def started(self, *arguments, program=EPR, **environment):
        """A process, which is ended with all its children afterwards."""
        with (self.folder / "started.log").open("a") as log:
            process = subprocess.Popen(
                [program, *arguments],
                cwd=self.folder,
                env=os.environ | environment,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            yield process
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(30)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def demo_rows(count):
    """Distinct (input, output) rows. A longer list starts with the shorter one."""
    return list(dict.fromkeys((example.input, example.output) for example in generate("train", 2 * count)))[:count]


def wait_for(condition, what, seconds=240, pause=0.2):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
    return found


def answers_http(url):
    import requests

    try:
        return requests.get(url, timeout=5).ok
    except requests.RequestException:
        return False


@contextlib.contextmanager
def copycat_lm():
    """A served LM that answers with the output of the nearest example, so that accuracy measures retrieval alone."""

    def respond(request):
        if "messages" in request.body:
            return answer("".join(turn["content"] for turn in request.body["messages"][-2:-1]))
        return answer("".join(line.partition("\t")[2] for line in request.body["prompt"].splitlines()[-2:-1]))

    with mock_server(respond) as server:
        yield server
