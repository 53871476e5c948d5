"""`epr clean --purge` forgets the rows, instructions and tools that have left a user's files. It needs no LM.

Nothing records what was removed, so the purge works the other way round: whatever cannot be shown to come from today's
files goes. That covers artifacts, the champion's rows, other models in MLflow, the LM's answers and corrections.
"""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from epr_assets import files
from epr_assets.config.project import Project
from epr_assets.data.own import OwnDataset
from epr_assets.errors import EprError, explaining_storage_faults
from epr_assets.home import Home
from epr_assets.lm.cache import ResultCache
from epr_assets.pipeline.cleaning import Removal, row_hashes, stored_examples
from epr_assets.pipeline.pipeline import Pipeline, Resources
from epr_assets.pipeline.promotion import remove_rows_from_champion
from epr_assets.pipeline.registration import SET_ASIDE
from epr_assets.pipeline.reporting import publish_report
from epr_assets.reads.data import TEMPLATE, TRAINING_DATA, TRAINING_FILE
from epr_assets.report.write import PAGE
from epr_assets.runtime.corrections import CorrectionsFile, corrections_path
from epr_assets.runtime.example import Example, read_examples, request_json
from epr_assets.runtime.words import trim
from epr_assets.store import Artifact
from epr_assets.tracking.registry import Registry, model_name
from epr_assets.tracking.runs import REPORTS

OUT_OF_REACH = [
    "saved retrievers, exports, running applications and backups",
    "your own file, if the row was only hidden by `epr correct`, and its history in version control",
    "the weights of an encoder that was trained on them, until a retrained one is champion and you purge again",
    "the logs of a served LM's provider, and an MLflow server's or a DAGSTER_HOME's database outside EPR_HOME",
]


class Contents:
    """What a dataset's files hold today. Without a pipeline, as for a dataset that has left `epr.toml`, nothing."""

    def __init__(self, pipeline: Pipeline | None = None) -> None:
        self.rows: dict[Example, list[Example]] = defaultdict(list)
        """Each row as the pool or an evaluation set stores it, with the rows of the files that give it."""
        self.hashes: set[object] = set()
        self._texts: set[str] = set()
        if pipeline:
            resolver, data = pipeline.resolver, pipeline.resolver[TRAINING_DATA]
            test = data.read("test").examples if pipeline.project.entries[pipeline.dataset].test else []
            for row in [*data.whole_file, *data.read("dev").examples, *test]:
                for stored in {row, row.with_gold()}:
                    self.rows[replace(stored, occurrence=0)].append(row)
            self.hashes = {*resolver.record(TRAINING_FILE).values(), *resolver.record(SET_ASIDE).values()}
            template, recorded = resolver[TEMPLATE], cast(dict[str, Any], resolver.record(TEMPLATE)["template"])
            self._texts = _texts_from_data(template.as_json()) | _texts_from_data(recorded) | {template.instruction}

    def has_row(self, row: Example) -> bool:
        """Rows that are alike once masked can differ in their logged requests, which are stored unmasked."""
        alike = self.rows.get(replace(row, occurrence=0), [])
        return any(request_json(row) in ("", request_json(one)) for one in alike)

    def has(self, rows: Iterable[Example], template: Mapping[str, Any]) -> bool:
        return _texts_from_data(template) <= self._texts and all(map(self.has_row, rows))


def _texts_from_data(template: Mapping[str, Any]) -> set[str]:
    """Return what a template takes from a log: the names of its scopes, and the system messages and tools of each."""
    scopes = template.get("scopes", {})
    # A manifest has only a hash of the scopes.
    texts, setups = ({scopes}, []) if isinstance(scopes, str) else (set(scopes), scopes.values())
    for own in [template, *setups]:
        texts.add(own.get("instruction", "") if own.get("logged") is None else own["logged"])
        texts |= {json.dumps(tool, sort_keys=True) for tool in own.get("tools", ())}
    return texts - {""}


class Purge:
    """Finds what is to be forgotten. `paths` are the artifacts, and `removals` the rest, in the order to run them."""

    def __init__(self, project: Project, home: Home) -> None:
        self._resources, self._answers = Resources.at(home), {""}
        self.paths: set[Path] = set()
        self.removals: list[Removal] = []
        self.out_of_reach = list(OUT_OF_REACH)
        for dataset in project.dataset_names:
            path = corrections_path(dataset, project.folder)
            if isinstance(own := project.dataset(dataset), OwnDataset):
                # The user confirms a list, so a large loss is no sign of a file that was cut short.
                pipeline = Pipeline(project, dataset, self._resources, {"registry.max_removed": 1})
                self._find(dataset, Contents(pipeline), pipeline)
                path = own.corrections_path
            if count := CorrectionsFile(path).forget(dry_run=True):
                what = f"{count:,} removed or replaced corrections in {path.name}"
                self.removals.append(Removal(what, CorrectionsFile(path).forget))
        for dataset in sorted({path.name for path in home.artifacts.glob("*")} - set(project.dataset_names)):
            if Registry(self._resources.mlflow, dataset).versions():
                self.out_of_reach.append(
                    f"the dataset {dataset}, which has left epr.toml: delete {model_name(dataset)} in MLflow, and purge"
                )
            else:
                self._find(dataset, Contents())
        self._find_answers()

    def finish(self) -> None:
        """Write the report again, and rebuild the databases, whose free pages and logs still hold what was deleted."""
        home, mlflow = self._resources.home, self._resources.mlflow
        files.remove(mlflow.artifacts / REPORTS)
        if home.report.exists():
            files.remove(home.report / PAGE)
            publish_report(self._resources)
        for path in filter(Path.exists, [home.lm_cache, *home.mlflow.glob("*.db"), *home.dagster.rglob("*.db")]):
            with explaining_storage_faults(str(path)), closing(sqlite3.connect(path, timeout=30)) as database:
                database.execute("VACUUM")
                if database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                    raise EprError(f"{path} is in use and may still hold removed rows. Stop `epr ui`, and purge again.")

    def _find(self, dataset: str, today: Contents, pipeline: Pipeline | None = None) -> None:
        store, registry = self._resources.store, Registry(self._resources.mlflow, dataset)
        sound = set(today.hashes)
        for examples in filter(Artifact.is_whole, stored_examples(store, dataset)):
            if all(today.has(read_examples(path), {}) for path in examples.path.glob("*.parquet")):
                sound |= row_hashes(examples)
        kept = {
            found.path
            for found in store.stored(dataset)
            if row_hashes(found) <= sound
            and today.has([], (found.manifest.upstream | found.manifest.reads).get("template", {}))
        }
        self.paths |= set(store.folders(dataset)) - kept
        self._answers |= {row.output for row in today.rows}

        champion = registry.champion()
        for source, version in sorted(registry.sources(), key=lambda found: found[1] != champion):
            if (contents := registry.contents(source)) and today.has(*contents):
                continue
            if contents and pipeline and version and version == champion:
                lost = f"{sum(not today.has_row(row) for row in contents[0]):,} of its {len(contents[0]):,} rows"
                what = f"{registry.uri(version)}, the champion, for a copy without {lost}"
                self.removals.append(Removal(what, partial(_replace_champion, pipeline, source, version)))
            else:
                what = registry.uri(version) if version else f"the files of a deleted version, {source}"
                self.removals.append(Removal(what, partial(registry.delete, source, version)))

    def _find_answers(self) -> None:
        """An answer can copy any example, and its key is a hash. Those stay that a kept result or a row also has."""
        for found in self._resources.store.stored(key="*/predictions"):
            if found.path not in self.paths and found.is_whole():
                self._answers |= {row["prediction"] for row in files.read_rows(found.path / "predictions.parquet")}
        if self._resources.home.lm_cache.exists() and (count := self._forget_answers(dry_run=True)):
            self.removals.append(Removal(f"{count:,} of the LM's cached answers", self._forget_answers))

    def _forget_answers(self, dry_run: bool = False) -> int:
        with closing(ResultCache(self._resources.home.lm_cache)) as cache:
            return cache.forget_answers(lambda answer: trim(answer) not in self._answers, dry_run)


def _replace_champion(pipeline: Pipeline, source: str, version: int) -> None:
    remove_rows_from_champion(pipeline.context("promotion"))
    if pipeline.registry.champion() == version:
        raise EprError(f"The champion of {pipeline.dataset} cannot be copied. Run `epr run`, and purge again.")
    pipeline.registry.delete(source, version)
