"""The `labels` asset of a trained method."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from epr_assets.data.label import Label
from epr_assets.errors import EprError
from epr_assets.labelling.candidates import CandidateSet
from epr_assets.labelling.labels import make_labels
from epr_assets.pipeline.pipeline import Pipeline
from epr_assets.pipeline.step import Check, Step
from epr_assets.rows import read_rows, write_rows
from epr_assets.steps.candidates import show_set
from epr_assets.store.store import Summary, Values

_LABELS_FILE = "labels.parquet"


@dataclass(frozen=True)
class Teacher:
    """What scores the candidates."""

    description: str
    needs: str
    score: Callable[[Pipeline], list[CandidateSet]]
    settings: tuple[str, ...] = ()


def compute_labels(run: Pipeline, sets: list[CandidateSet]) -> list[Label]:
    settings = run.settings.labels
    return make_labels(sets, run.data.training, settings.positives, settings.same_output != "all")


def stored_labels(run: Pipeline, method: str) -> list[Label]:
    return [Label(**row) for row in read_rows(run.artifact(f"{method}/labels").path / _LABELS_FILE)]


def labels_step(method: str, teacher: Teacher) -> Step:
    def build(run: Pipeline, folder: Path) -> Summary:
        sets = teacher.score(run)
        labels = compute_labels(run, sets)
        if not any(label.query < len(run.data.pool) for label in labels):
            raise EprError(
                "No query has both a positive and a negative: the examples share one output, or are too long for the "
                "scoring LM. Add varied examples, or serve an untrained method with registry.method=bm25."
            )
        write_rows(folder / _LABELS_FILE, map(vars, labels))
        shown = next(found for found in sets if found.query == labels[0].query)
        values: Values = {"labelled_queries": len(labels), "queries_without_label": len(sets) - len(labels)}
        return Summary(values=values, tables={"sample": show_set(run, shown)})

    return Step(
        f"{method}/labels",
        f"Each query's best and worst candidates by {teacher.description}.",
        build,
        needs=(teacher.needs,),
        reads=lambda run: run.settings.pick("labels.positives", *teacher.settings),
        method=method,
        check=Check(
            "labels_disjoint",
            "No example is both a positive and a negative of one query.",
            lambda run: sum(bool({*label.positives} & {*label.negatives}) for label in stored_labels(run, method)),
        ),
    )
