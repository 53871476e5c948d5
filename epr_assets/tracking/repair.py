"""Runs that earlier releases logged are brought up to date here, once.

Those releases found a run through a receipt on disk, which is named by the run's result. They also logged BM25's
figures over those of a trained method.
"""

import time
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from epr_assets import files
from epr_assets.store import Store
from epr_assets.tracking.server import TrackingServer, unless_absent

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

_ASSETS = ("evaluation", "predictions", "prompts")
_COUNTS = ("prompts", "mean_examples", "mean_tokens", "examples_too_long", "answers", "n")


def adopt_earlier_runs(server: TrackingServer, client: "MlflowClient") -> None:
    for receipt in (server.home.mlflow / "receipts" / server.id).glob("*.json"):
        with suppress(ValueError):
            run = unless_absent(partial(client.get_run, files.read_json(receipt)["run"]["run_id"]))
            if run and run.info.lifecycle_stage == "active" and "method" in run.data.tags:
                client.set_tag(run.info.run_id, "result", receipt.stem)
                if "side_by_side.fingerprint" in run.data.tags:
                    _restore_metrics(client, run)
                    _restore_fingerprints(client, run, Store(server.home.artifacts), receipt.stem)
        receipt.unlink()


def _restore_metrics(client: "MlflowClient", run: "Run") -> None:
    """MLflow cannot delete a metric. The method's own value came first in each history, so it is logged again, last."""
    from mlflow.entities import Metric

    run_id, shown, now = run.info.run_id, run.data.metrics, int(time.time() * 1000)
    accuracies = [key + end for key in shown if f"{key}_low" in shown for end in ("", "_low", "_high")]
    keys = {*_COUNTS, *(f"{asset}_seconds" for asset in _ASSETS), *accuracies} & shown.keys()
    first = {key: min(client.get_metric_history(run_id, key), key=lambda one: one.timestamp).value for key in keys}
    client.log_batch(run_id, [Metric(key, value, now, 0) for key, value in first.items() if value != shown[key]])


def _restore_fingerprints(client: "MlflowClient", run: "Run", store: Store, evaluation: str) -> None:
    """Each manifest leads to the one above it. Where one has been cleaned away, the wrong tag is only removed."""
    needs = {found.manifest.fingerprint: found.manifest.needs for found in store.stored(run.data.tags["dataset"])}
    fingerprint: str | None = evaluation
    for asset in _ASSETS:
        if fingerprint:
            client.set_tag(run.info.run_id, f"{asset}.fingerprint", fingerprint)
        elif f"{asset}.fingerprint" in run.data.tags:
            client.delete_tag(run.info.run_id, f"{asset}.fingerprint")
        fingerprint = next(iter(needs.get(fingerprint or "", {}).values()), None)
