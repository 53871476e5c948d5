"""Each result of a method has one MLflow run, and every asset on the way to that result is logged to it."""

import json
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from epr_assets.home import locked
from epr_assets.store import Artifact
from epr_assets.tracking.server import TrackingServer

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

REPORTS = "epr.reports"
"""The experiment that holds the report."""

_RESULT_ASSETS = ("prompts", "predictions", "evaluation")
_RESULT_COUNTS = re.compile(r"answers.*|n|inputs_too_long")


@dataclass(frozen=True)
class Subject:
    """What a run is about. `result` is the fingerprint of the method's evaluation, and `data` that of the examples."""

    dataset: str
    method: str
    result: str
    data: str
    settings: Mapping[str, object]
    metrics: Mapping[str, float]
    """Figures of the result that no artifact's summary holds."""


@dataclass(frozen=True)
class TrackedRun:
    run_id: str
    link: str


def track(server: TrackingServer, subject: Subject, artifacts: Sequence[Artifact]) -> TrackedRun:
    """Find or start the subject's run, and log those of the artifacts that it lacks."""
    with (
        locked(server.home.lock("mlflow-runs"), "another run to log to MLflow"),
        server.connected(writing=True) as client,
    ):
        experiment = server.experiment(client, f"epr-{subject.dataset}")
        found = client.search_runs([experiment], f"tags.result = '{subject.result}'", max_results=1)
        run = found[0] if found else _start(client, experiment, subject)
        for name, value in subject.metrics.items() - run.data.metrics.items():
            client.log_metric(run.info.run_id, name, value)
        if new := [artifact for artifact in artifacts if not _is_logged(run, artifact)]:
            for artifact in new:
                _log_artifact(client, run.info.run_id, artifact)
            client.set_terminated(run.info.run_id)
    return _tracked(server, run)


def track_report(server: TrackingServer, fingerprint: str, folder: Path) -> TrackedRun:
    """Copy the report to the one run of reports. MLflow serves it over HTTP, so a link in Dagster can open it."""
    with locked(server.home.lock("report"), "another run's report"), server.connected(writing=True) as client:
        experiment = server.experiment(client, REPORTS)
        found = client.search_runs([experiment], max_results=1)
        run = found[0] if found else client.create_run(experiment, run_name="report")
        if run.data.tags.get("fingerprint") != fingerprint or not client.list_artifacts(run.info.run_id):
            client.log_artifacts(run.info.run_id, str(folder))
            client.set_tag(run.info.run_id, "fingerprint", fingerprint)
            client.set_terminated(run.info.run_id)
    return _tracked(server, run)


def _log_artifact(client: "MlflowClient", run_id: str, artifact: Artifact) -> None:
    from mlflow.entities import Metric, RunTag

    summary, name, now = artifact.summary, _name(artifact), int(time.time() * 1000)
    values = summary.values | {f"{name}_seconds": artifact.manifest.seconds}
    metrics = [Metric(_metric_name(name, key), one, now, 0) for key, one in values.items() if not isinstance(one, str)]
    metrics += [Metric(key, y, now, step) for key, curve in summary.curves.items() for step, y in enumerate(curve)]
    tags = [RunTag(f"{name}.{key}", value) for key, value in values.items() if isinstance(value, str)]
    client.log_batch(run_id, metrics, tags=tags)
    for plot in artifact.plots:
        client.log_artifact(run_id, str(plot))
    client.set_tag(run_id, f"{name}.fingerprint", artifact.manifest.fingerprint)


def _metric_name(asset: str, key: str) -> str:
    """Scoring and promotion count answers too. Their counts are prefixed, so that they do not replace the result's."""
    return f"{asset}_{key}" if asset not in _RESULT_ASSETS and _RESULT_COUNTS.fullmatch(key) else key


def _name(artifact: Artifact) -> str:
    return artifact.manifest.key.rpartition("/")[2]


def _is_logged(run: "Run", artifact: Artifact) -> bool:
    """A registration or a promotion can be made again under the same fingerprint, so its age counts too."""
    same = run.data.tags.get(f"{_name(artifact)}.fingerprint") == artifact.manifest.fingerprint
    return bool(same and int(artifact.manifest.created * 1000) <= (run.info.end_time or 0))


def _start(client: "MlflowClient", experiment: str, subject: Subject) -> "Run":
    from mlflow.entities import Dataset, DatasetInput, InputTag, Param, RunTag

    params = {key: str(value) for key, value in subject.settings.items()}
    tags = {"dataset": subject.dataset, "method": subject.method, "data_fingerprint": subject.data}
    run = client.create_run(experiment, tags=tags, run_name=_run_name(client, experiment, subject, params))
    source = json.dumps({"uri": f"artifacts/{subject.dataset}/examples/{subject.data}"})
    dataset = Dataset(subject.dataset, subject.data, "local", source)
    client.log_inputs(run.info.run_id, [DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])])
    # The run is found by this tag, so it comes last: a run that a kill left incomplete is never continued.
    client.log_batch(
        run.info.run_id, params=list(map(Param, params, params.values())), tags=[RunTag("result", subject.result)]
    )
    return run


def _run_name(client: "MlflowClient", experiment: str, subject: Subject, params: Mapping[str, str]) -> str:
    """Name a run by its method, the settings that differ from that method's first run, and its result's fingerprint."""
    same_method = f"tags.method = '{subject.method}'"
    first = client.search_runs([experiment], same_method, max_results=1, order_by=["attributes.start_time ASC"])
    before = first[0].data.params if first else {}
    changed = [f"{key}={value[:30]}" for key, value in params.items() if before.get(key, value) != value]
    return " ".join([subject.method, *changed[:3], f"({subject.result[:6]})"])


def _tracked(server: TrackingServer, run: "Run") -> TrackedRun:
    return TrackedRun(run.info.run_id, server.link(f"experiments/{run.info.experiment_id}/runs/{run.info.run_id}"))
