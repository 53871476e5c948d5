"""One MLflow run for each result of a method. Every asset on the way to that result logs into it."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from epr_assets import files
from epr_assets.config.settings import flatten
from epr_assets.locks import locked
from epr_assets.pipeline.pipeline import Pipeline
from epr_assets.store.store import Artifact, Store
from epr_assets.tracking.repair import restore_own_figures
from epr_assets.tracking.server import TrackingServer

if TYPE_CHECKING:
    from mlflow import MlflowClient


@dataclass(frozen=True)
class TrackedRun:
    experiment_id: str
    run_id: str

    @property
    def page(self) -> str:
        return f"experiments/{self.experiment_id}/runs/{self.run_id}"


def track(run: Pipeline, method: str, keys: Sequence[str]) -> TrackedRun:
    """Log the steps and their stored lineage, without any other method's, as far as that is still to do.

    A receipt says what has been logged, so an unchanged run neither imports MLflow nor needs its server.
    """
    path = _receipt_path(run.tracking, run.fingerprint(f"{method}/evaluation"))
    with locked(run.home.lock("mlflow-runs"), "another run to log to MLflow"):
        _repair_earlier_runs(run)
        receipt = _read_receipt(path)
        own = [key for key in run.lineage(keys) if run.steps[key].method in (None, method)]
        stored = list(filter(None, map(run.find, own)))
        new = [artifact for artifact in stored if artifact.manifest.fingerprint not in receipt["logged"]]
        if new or "run" not in receipt:
            with run.tracking.connected() as client:
                if "run" not in receipt or not _is_active(client, receipt["run"]["run_id"]):
                    receipt = {"run": vars(_start(run, client, method)), "logged": [], "own_figures": True}
                    files.write_json(path, receipt)
                    new = stored
                for artifact in new:
                    _log(client, receipt["run"]["run_id"], artifact)
                    receipt["logged"].append(artifact.manifest.fingerprint)
                client.set_terminated(receipt["run"]["run_id"])
            files.write_json(path, receipt)
    return TrackedRun(**receipt["run"])


def track_report(server: TrackingServer, fingerprint: str, folder: Path) -> TrackedRun:
    """MLflow serves the report over HTTP, which lets a link in Dagster open it."""
    path = _receipt_path(server, f"report-{fingerprint}")
    receipt = _read_receipt(path)
    if "run" not in receipt:
        with server.connected() as client:
            experiment = server.experiment(client, "epr.reports")
            earlier = client.search_runs([experiment], "tags.epr_home = '" + server.identity + "'", max_results=1)
            tags = {"epr_home": server.identity}
            made = earlier[0] if earlier else client.create_run(experiment, tags=tags, run_name="report")
            client.log_artifacts(made.info.run_id, str(folder))
            client.set_terminated(made.info.run_id)
        receipt = {"run": vars(TrackedRun(experiment, made.info.run_id))}
        files.write_json(path, receipt)
    return TrackedRun(**receipt["run"])


def _repair_earlier_runs(run: Pipeline) -> None:
    for path in _receipt_path(run.tracking, "any").parent.glob("[0-9a-f]*.json"):
        receipt = _read_receipt(path)
        if "run" in receipt and not receipt.get("own_figures"):
            with run.tracking.connected() as client:
                if _is_active(client, receipt["run"]["run_id"]):
                    restore_own_figures(client, receipt["run"]["run_id"], _fingerprints_behind(run.store, path.stem))
            files.write_json(path, receipt | {"own_figures": True})


def _fingerprints_behind(store: Store, evaluation: str) -> dict[str, str]:
    stored = {artifact.manifest.fingerprint: artifact.manifest for artifact in store.stored()}
    found = {"evaluation": evaluation}
    for asset, above in (("evaluation", "predictions"), ("predictions", "prompts")):
        if manifest := stored.get(found.get(asset, "")):
            (found[above],) = manifest.needs.values()
    return found


def _receipt_path(server: TrackingServer, name: str) -> Path:
    return server.home.mlflow / "receipts" / server.identity / f"{name}.json"


def _read_receipt(path: Path) -> dict[str, Any]:
    with suppress(FileNotFoundError, ValueError):
        return files.read_json(path)
    return {"logged": []}


def _is_active(client: "MlflowClient", run_id: str) -> bool:
    from epr_assets.tracking.registry import unless_absent

    found = unless_absent(lambda: client.get_run(run_id))
    return found is not None and found.info.lifecycle_stage == "active"


def _start(run: Pipeline, client: "MlflowClient", method: str) -> TrackedRun:
    from mlflow.entities import Param

    experiment = run.tracking.experiment(client, f"epr-{run.dataset}")
    tags = {"dataset": run.dataset, "method": method, "data_fingerprint": run.fingerprint("examples")}
    run_id = client.create_run(experiment, tags=tags, run_name=method).info.run_id
    settings = flatten(run.settings.model_dump(mode="json")) | {"lm.inference": ", ".join(run.settings.inference_lms)}
    client.log_batch(run_id, params=[Param(key, str(value)) for key, value in settings.items()])
    return TrackedRun(experiment, run_id)


def _log(client: "MlflowClient", run_id: str, artifact: Artifact) -> None:
    from mlflow.entities import Metric, RunTag

    summary, name, now = artifact.summary, artifact.manifest.key.rpartition("/")[2], int(time.time() * 1000)
    values = summary.values | {f"{name}_seconds": artifact.manifest.seconds}
    metrics = [Metric(key, value, now, 0) for key, value in values.items() if not isinstance(value, str)]
    metrics += [Metric(key, y, now, step) for key, curve in summary.curves.items() for step, y in enumerate(curve)]
    tags = [RunTag(f"{name}.{key}", value) for key, value in values.items() if isinstance(value, str)]
    client.log_batch(run_id, metrics, tags=[*tags, RunTag(f"{name}.fingerprint", artifact.manifest.fingerprint)])
    for plot in artifact.plots:
        client.log_artifact(run_id, str(plot))
