"""What `epr run` prints is read back from the events of its Dagster run."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import click
import dagster as dg
from tabulate import tabulate

from dagster_project.commands.request import Request
from dagster_project.results import HEADERS, against_baseline, comparison_rows
from epr_assets.evaluation.threshold import KEPT_SHARE
from epr_assets.report.results import Result, results_of


@dataclass(frozen=True)
class Outcome:
    dataset: str
    results: list[Result]
    metadata: Mapping[str, Mapping[str, Any]]
    """This holds the metadata of each asset that was materialized."""
    warnings: list[str]

    def describe(self) -> str:
        lms = dict.fromkeys(result.row["lm"] for result in self.results)
        lines = [_table([result for result in self.results if result.row["lm"] == lm]) for lm in lms]
        lines += [f"{self.dataset}, {key}: {shown['note']}" for key, shown in self.metadata.items() if "note" in shown]
        lines += [f"Warning: {warning}" for warning in self.warnings]
        if serving := self.serving():
            lines.append(f"Registered {serving['method']} as {serving['model_uri']}. {serving['reason']}")
            lines.append(f"The champion is version {serving['champion']} ({serving['champion_method']}).")
            if (score := serving["suggested_min_score"]) is not None:
                lines.append(
                    f"With min_score={score}, it would still find examples for {KEPT_SHARE:.0%} of the holdout."
                )
        return "\n".join(lines)

    def result_rows(self) -> list[dict[str, Any]]:
        rows = []
        for result in self.results:
            link = self.metadata[result.artifact.manifest.key]["mlflow_run"]
            found = against_baseline(result, self.results)
            paired = (found.difference, found.low, found.high, found.p) if found else (None,) * 4
            names = ("difference_to_bm25", "difference_to_bm25_low", "difference_to_bm25_high", "p")
            rows.append(result.row | {"run_id": link.rpartition("/")[2]} | dict(zip(names, paired, strict=True)))
        return rows

    def serving(self) -> dict[str, Any] | None:
        if not (decided := self.metadata.get("promotion")):
            return None
        return {
            "dataset": self.dataset,
            **{name: self.metadata["registered_model"][name] for name in ("method", "version", "model_uri")},
            "decision": decided["outcome"] if decided["computed_now"] else "unchanged",
            "reason": decided["decision"],
            "promoted": bool(decided["promoted"] and decided["computed_now"]),
            **{name: decided.get(name) for name in ("champion", "champion_method", "suggested_min_score")},
        }


def read_outcome(request: Request, instance: dg.DagsterInstance, run_id: str) -> Outcome:
    kinds = {dg.DagsterEventType.ASSET_MATERIALIZATION, dg.DagsterEventType.ASSET_CHECK_EVALUATION}
    metadata, artifacts, warnings = {}, {}, []
    for entry in instance.all_logs(run_id, of_type=kinds):
        if made := entry.asset_materialization:
            key, version = made.asset_key.to_user_string(), (made.tags or {})["dagster/data_version"]
            metadata[key] = {name: value.value for name, value in made.metadata.items()}
            if key.endswith("/evaluation"):
                artifacts[key] = request.pipeline.store.find(request.pipeline.dataset, key, version)
        elif (check := entry.asset_check_evaluation) and not check.passed:
            warnings.append(f"{check.asset_key.to_user_string()}: {check.description}")
    decided = metadata.get("promotion", {})
    if "warning" in decided and decided["winner"] == decided.get("champion"):
        warnings.append(str(decided["warning"]))
    evaluations = filter(None, (artifacts.get(f"{name}/evaluation") for name in request.methods))
    results = [result for evaluation in evaluations for result in results_of(evaluation)]
    return Outcome(request.pipeline.dataset, results, metadata, warnings)


def print_json(outcomes: Sequence[Outcome]) -> None:
    shown = [metadata for outcome in outcomes for metadata in outcome.metadata.values()]
    printed = {
        "results": [row for outcome in outcomes for row in outcome.result_rows()],
        "lm_pairs_scored": sum(metadata.get("pairs_scored_now", 0) for metadata in shown),
        "promotions": [serving for outcome in outcomes if (serving := outcome.serving())],
        "warnings": [f"{outcome.dataset}: {warning}" for outcome in outcomes for warning in outcome.warnings],
    }
    click.echo(json.dumps(printed))


def _table(results: Sequence[Result]) -> str:
    first, about = results[0].row, results[0].artifact.summary.values
    table = tabulate(comparison_rows(results), ("method", f"{first['metric']} %", *HEADERS), floatfmt=".1f")
    return (
        f"\n{first['dataset']}, {first['split']} split, answered by {first['lm']} (profile {first['profile']})\n"
        f"Pool: {about['pool']}.\n\n{table}\n"
    )
