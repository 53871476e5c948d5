"""Earlier releases logged BM25's figures over those of a trained method. This puts the method's own back."""

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mlflow import MlflowClient

_ASSETS = ("prompts", "predictions", "evaluation")
_COUNTS = ("prompts", "mean_examples", "mean_tokens", "examples_too_long", "answers", "n")


def restore_own_figures(client: "MlflowClient", run_id: str, fingerprints: Mapping[str, str]) -> None:
    """MLflow cannot delete a metric. The method's own value came first in each history, so it is logged again, last.

    `fingerprints` has those of the method's own prompts, predictions and evaluation, as far as they are still known.
    """
    from mlflow.entities import Metric

    data = client.get_run(run_id).data
    if "side_by_side.fingerprint" not in data.tags:
        return
    accuracies = [key + end for key in data.metrics if f"{key}_low" in data.metrics for end in ("", "_low", "_high")]
    keys = {*_COUNTS, *(f"{asset}_seconds" for asset in _ASSETS), *accuracies} & data.metrics.keys()
    first = {key: min(client.get_metric_history(run_id, key), key=lambda one: one.timestamp).value for key in keys}
    now = int(time.time() * 1000)
    client.log_batch(run_id, [Metric(key, value, now, 0) for key, value in first.items() if value != data.metrics[key]])
    for asset in _ASSETS:
        if asset in fingerprints:
            client.set_tag(run_id, f"{asset}.fingerprint", fingerprints[asset])
        elif f"{asset}.fingerprint" in data.tags:
            client.delete_tag(run_id, f"{asset}.fingerprint")
