"""What `epr run` prints is read back from the events of its Dagster runs."""

import json
import textwrap
from collections.abc import Sequence
from typing import Any

import click
import dagster as dg

from epr_assets.methods.table import METHODS
from epr_assets.pipeline.registration import KEPT_SHARE
from epr_assets.pipeline.request import Request
from epr_assets.report.advice import Advice, advise
from epr_assets.report.conditions import SHOTS
from epr_assets.report.results import Result, by_lm, pair, results_of, shots_order
from epr_assets.report.tables import data_row, results_text
from epr_assets.store import Artifact

_EVENTS = {dg.DagsterEventType.ASSET_MATERIALIZATION, dg.DagsterEventType.ASSET_CHECK_EVALUATION}
_WIDTH = 100


class Outcome:
    """What a command's runs have recorded for one dataset. There is a run for each count of examples."""

    def __init__(self, parts: Sequence[Request], instance: dg.DagsterInstance) -> None:
        self.dataset = parts[0].pipeline.dataset
        self.run_ids: list[str] = []
        self.warnings: list[str] = []
        self._parts, self._instance = parts, instance
        self._table_given = False
        self._evaluations: list[Artifact] = []
        self._made: dict[tuple[str, str], dict[str, Any]] = {}

    def read(self) -> None:
        """Take in what the runs have recorded so far. An asset that several runs share counts with the first."""
        self._evaluations, self._made, warnings = [], {}, []
        for part, run_id in zip(self._parts, self.run_ids, strict=False):
            for entry in self._instance.all_logs(run_id, of_type=_EVENTS):
                if made := entry.asset_materialization:
                    key, version = made.asset_key.to_user_string(), (made.tags or {})["dagster/data_version"]
                    self._made.setdefault((key, version), {name: value.value for name, value in made.metadata.items()})
                    if key.endswith("/evaluation") and (found := part.pipeline.store.find(self.dataset, key, version)):
                        self._evaluations.append(found)
                elif (check := entry.asset_check_evaluation) and not check.passed:
                    key = check.asset_key.to_user_string()
                    count = f" at {SHOTS}={part.pipeline.settings[SHOTS]}" if part.shots and _is_swept(key) else ""
                    warnings.append(f"{key}{count}: {check.description}")
        decided = self._metadata("promotion")
        if "warning" in decided and decided["winner"] == decided.get("champion"):
            warnings.append(str(decided["warning"]))
        self.warnings = list(dict.fromkeys(warnings))

    def has_all_results(self) -> bool:
        self.read()
        return len(self._evaluations) == sum(key.endswith("/evaluation") for part in self._parts for key in part.keys)

    @property
    def results(self) -> list[Result]:
        results = (result for evaluation in self._evaluations for result in results_of(evaluation))
        return sorted(results, key=lambda one: (self._parts[0].methods.index(one.method), shots_order(one.shots)))

    @property
    def pairs_scored(self) -> int:
        return sum(shown.get("pairs_scored_now", 0) for shown in self._made.values())

    def table_once(self) -> str:
        """Return the results as text the first time, and nothing after that."""
        given, self._table_given = self._table_given, True
        return "" if given else "".join(f"{results_text(results)}\n" for results in by_lm(self.results))

    def closing_words(self) -> str:
        notes = (f"{self.dataset}, {key}: {shown['note']}" for (key, _), shown in self._made.items() if "note" in shown)
        lines = [*notes, *(f"Warning: {warning}" for warning in self.warnings)]
        if serving := self.serving():
            lines.append(f"{serving['method']} is registered as {serving['model_uri']}. {serving['reason']}")
            lines.append(f"The champion is version {serving['champion']} ({serving['champion_method']}).")
            if (score := serving["suggested_min_score"]) is not None:
                lines.append(
                    f"With min_score={score}, it would still find examples for {KEPT_SHARE:.0%} of the holdout."
                )
        for advice in self.advice():
            lines += ["", *(textwrap.fill(one, _WIDTH, break_on_hyphens=False) for one in advice.paragraphs)]
        return "".join(f"{line}\n" for line in lines)

    def advice(self) -> list[Advice]:
        """A command that failed part of the way gives none, since the missing results could change it."""
        return list(filter(None, map(advise, by_lm(self.results)))) if self.has_all_results() else []

    def result_rows(self) -> list[dict[str, Any]]:
        rows, results = [], self.results
        for result in results:
            link = self._made[result.artifact.manifest.key, result.artifact.manifest.fingerprint]["mlflow_run"]
            rows.append(data_row(result, pair(result, results)) | {"run_id": link.rpartition("/")[2]})
        return rows

    def serving(self) -> dict[str, Any] | None:
        """Return what was registered and what is served now, or None if the runs made no promotion."""
        if not (decided := self._metadata("promotion")):
            return None
        return {
            "dataset": self.dataset,
            **{name: self._metadata("registered_model")[name] for name in ("method", "version", "model_uri")},
            "decision": decided["outcome"] if decided["computed_now"] else "unchanged",
            "reason": decided["decision"],
            "promoted": bool(decided["promoted"] and decided["computed_now"]),
            **{name: decided.get(name) for name in ("champion", "champion_method", "suggested_min_score")},
        }

    def _metadata(self, key: str) -> dict[str, Any]:
        return next((shown for (made, _), shown in self._made.items() if made == key), {})


def print_json(outcomes: Sequence[Outcome]) -> None:
    printed = {
        "results": [row for outcome in outcomes for row in outcome.result_rows()],
        "lm_pairs_scored": sum(outcome.pairs_scored for outcome in outcomes),
        "promotions": [serving for outcome in outcomes if (serving := outcome.serving())],
        "warnings": [f"{outcome.dataset}: {warning}" for outcome in outcomes for warning in outcome.warnings],
        "advice": [advice.as_json() for outcome in outcomes for advice in outcome.advice()],
    }
    click.echo(json.dumps(printed))


def _is_swept(key: str) -> bool:
    """Tell whether `--shots` makes this asset once for each count."""
    method, _, asset = key.partition("/")
    return asset in ("predictions", "evaluation") and METHODS[method].shots is None
