"""Each result of a method has one MLflow run, and every asset on the way to that result is logged to it."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from epr_assets.home import locked
from epr_assets.store import Artifact
from epr_assets.tracking.repair import adopt_earlier_runs
from epr_assets.tracking.server import TrackingServer

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run


@dataclass(frozen=True)
class Subject:
    """A run is about this. `result` is the fingerprint of the method's evaluation, and `data` that of the examples."""

    dataset: str
    method: str
    result: str
    data: str
    settings: Mapping[str, object]
    metrics: Mapping[str, float]
    """A run that an earlier release logged gains those of these that it lacks."""


@dataclass(frozen=True)
class TrackedRun:
    run_id: str
    link: str


def track(server: TrackingServer, subject: Subject, artifacts: Sequence[Artifact]) -> TrackedRun:
    """Find or start the subject's run, and log those of the artifacts that it lacks."""
    with locked(server.home.lock("mlflow-runs"), "another run to log to MLflow"), server.connected() as client:
        adopt_earlier_runs(server, client)
        experiment = server.experiment(client, f"epr-{subject.dataset}")
        found = client.search_runs([experiment], f"tags.result = '{subject.result}'", max_results=1)
        run = found[0] if found else _start(client, experiment, subject)
        if not (run.inputs and run.inputs.dataset_inputs):
            _name_dataset(client, run.info.run_id, subject)
        for name in subject.metrics.keys() - run.data.metrics.keys():
            client.log_metric(run.info.run_id, name, subject.metrics[name])
        if new := [artifact for artifact in artifacts if not _is_logged(run, artifact)]:
            for artifact in new:
                log_artifact(client, run.info.run_id, artifact)
            client.set_terminated(run.info.run_id)
    return _tracked(server, run)


def track_report(server: TrackingServer, fingerprint: str, folder: Path) -> TrackedRun:
    """MLflow serves the report over HTTP, which lets a link in Dagster open it."""
    with locked(server.home.lock("report"), "another run's report"), server.connected() as client:
        experiment, tags = server.experiment(client, "epr.reports"), {"epr_home": server.id}
        found = client.search_runs([experiment], f"tags.epr_home = '{server.id}'", max_results=1)
        run = found[0] if found else client.create_run(experiment, tags=tags, run_name="report")
        if run.data.tags.get("fingerprint") != fingerprint:
            client.log_artifacts(run.info.run_id, str(folder))
            client.set_tag(run.info.run_id, "fingerprint", fingerprint)
            client.set_terminated(run.info.run_id)
    return _tracked(server, run)


def log_artifact(client: "MlflowClient", run_id: str, artifact: Artifact) -> None:
    from mlflow.entities import Metric, RunTag

    summary, name, now = artifact.summary, _name(artifact), int(time.time() * 1000)
    values = summary.values | {f"{name}_seconds": artifact.manifest.seconds}
    metrics = [Metric(key, value, now, 0) for key, value in values.items() if not isinstance(value, str)]
    metrics += [Metric(key, y, now, step) for key, curve in summary.curves.items() for step, y in enumerate(curve)]
    tags = [RunTag(f"{name}.{key}", value) for key, value in values.items() if isinstance(value, str)]
    client.log_batch(run_id, metrics, tags=tags)
    for plot in artifact.plots:
        client.log_artifact(run_id, str(plot))
    client.set_tag(run_id, f"{name}.fingerprint", artifact.manifest.fingerprint)


def _name(artifact: Artifact) -> str:
    return artifact.manifest.key.rpartition("/")[2]


def _is_logged(run: "Run", artifact: Artifact) -> bool:
    """A registration or a promotion can be made again under the same fingerprint, so its age counts too."""
    same = run.data.tags.get(f"{_name(artifact)}.fingerprint") == artifact.manifest.fingerprint
    return bool(same and int(artifact.manifest.created * 1000) <= (run.info.end_time or 0))


def _start(client: "MlflowClient", experiment: str, subject: Subject) -> "Run":
    from mlflow.entities import Param, RunTag

    tags = {"dataset": subject.dataset, "method": subject.method, "data_fingerprint": subject.data}
    run = client.create_run(experiment, tags=tags, run_name=subject.method)
    params = [Param(key, str(value)) for key, value in subject.settings.items()]
    client.log_batch(run.info.run_id, params=params, tags=[RunTag("result", subject.result)])
    return run


def _name_dataset(client: "MlflowClient", run_id: str, subject: Subject) -> None:
    from mlflow.entities import Dataset, DatasetInput, InputTag

    source = json.dumps({"uri": f"artifacts/{subject.dataset}/examples/{subject.data}"})
    dataset = Dataset(subject.dataset, subject.data, "local", source)
    client.log_inputs(run_id, [DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])])


def _tracked(server: TrackingServer, run: "Run") -> TrackedRun:
    return TrackedRun(run.info.run_id, server.link(f"experiments/{run.info.experiment_id}/runs/{run.info.run_id}"))
