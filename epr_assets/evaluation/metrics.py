"""A metric scores one prediction from 0 to 1."""

import numbers
import runpy
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from epr_assets import hashing
from epr_assets.errors import EprError, unknown
from epr_assets.evaluation.json_values import same_json

Judge = Callable[[str, str, str], float]
"""A judge takes the input, the gold output and the prediction."""


def _em(question: str, gold: str, prediction: str) -> bool:
    return gold.strip() == prediction.strip()


def _f1(question: str, gold: str, prediction: str) -> float:
    from epr_assets.runtime.words import split_words

    wanted, given = Counter(split_words(gold.lower())), Counter(split_words(prediction.lower()))
    return 2 * (wanted & given).total() / (wanted.total() + given.total()) if wanted or given else 1.0


def _json(question: str, gold: str, prediction: str) -> bool:
    return same_json(gold, prediction)


def _steps_em(question: str, gold: str, prediction: str) -> bool:
    from epr_assets.evaluation.qdmr.steps import exact_match

    return exact_match(gold, prediction)


def _nem(question: str, gold: str, prediction: str) -> bool:
    from epr_assets.evaluation.qdmr.nem import nem

    return nem(gold, prediction)


def _lf_em(question: str, gold: str, prediction: str) -> bool:
    from epr_assets.evaluation.qdmr.lf_em import lf_em

    return lf_em(question, gold, prediction)


METRICS: dict[str, Judge] = {"em": _em, "f1": _f1, "json": _json, "nem": _nem, "lf_em": _lf_em}
_VERSIONS = {"nem": "2"}
"""Raise a metric's entry when a change to its code changes a verdict."""


@dataclass(frozen=True)
class Metric:
    name: str
    judge: Judge
    source: str = ""
    """This is a built-in metric's version, or a hash of a user's file, so that a change makes evaluations stale."""


def find_metric(name: str, folder: Path, decompositions: bool = False) -> Metric:
    """Find a built-in metric, or `file.py:function`. EM of decompositions is BREAK's own, which ignores case."""
    if name in METRICS:
        return Metric(name, _steps_em if decompositions and name == "em" else METRICS[name], _VERSIONS.get(name, ""))
    file, colon, function = name.rpartition(":")
    if not colon:
        raise unknown("metric", name, METRICS, "Name one of your own as file.py:function.")
    return _own_metric(folder / (file if file.endswith(".py") else f"{file.replace('.', '/')}.py"), function)


def _own_metric(path: Path, name: str) -> Metric:
    try:
        function = runpy.run_path(str(path)).get(name)
    except Exception as error:
        raise EprError(f"Cannot load the metric from {path}: {error!r}. Mend the file or its name.") from error
    if not callable(function):
        raise EprError(f"{path} has no function {name}. Define {name}(input, gold, prediction) there.")

    def judge(question: str, gold: str, prediction: str) -> float:
        try:
            score = function(question, gold, prediction)
        except Exception as error:
            raise EprError(
                f"The metric {name}(input, gold, prediction) raised {error!r} on {question[:60]!r}. Mend it in {path}."
            ) from error
        if not (isinstance(score, numbers.Real) or hasattr(score, "dtype")) or not 0 <= float(score) <= 1:
            raise EprError(f"The metric {name} gave {score!r} for {question[:60]!r}. Return a bool, or 0 to 1.")
        return float(score)

    return Metric(name, judge, hashing.file_digest(path))
