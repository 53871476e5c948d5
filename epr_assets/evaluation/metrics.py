"""The metrics, each of which scores one prediction from 0 to 1."""

import numbers
import runpy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from epr_assets import hashing
from epr_assets.data.outputs import token_f1
from epr_assets.errors import EprError, unknown
from epr_assets.evaluation.json_values import attempts_call, is_call, is_structured, same_items, same_json, unfenced
from epr_assets.evaluation.qdmr.steps import exact_match
from epr_assets.runtime.words import split_words

Judge = Callable[[str, str, str], float]
"""Takes the input, the gold output and the prediction."""


@dataclass(frozen=True)
class Metric:
    name: str
    judge: Judge
    source: str = ""
    """A built-in metric's version, or the hash of a user's file. A change makes evaluations stale."""

    def details(self, golds: Sequence[str], predictions: Sequence[str]) -> dict[str, float | None]:
        """Return the figures reported beside the mean score. Only `calls` has any.

        `calls_right` is the share of gold calls made correctly, and `false_calls` the share of gold texts answered by a
        call. Each is None where no gold output is of its kind.
        """
        if self.name != "calls":
            return {}
        pairs = list(zip(golds, predictions, strict=True))
        right = [same_json(gold, prediction) for gold, prediction in pairs if is_call(gold)]
        false = [attempts_call(prediction) for gold, prediction in pairs if not is_call(gold)]
        return {"calls_right": fmean(right) if right else None, "false_calls": fmean(false) if false else None}


def _f1(question: str, gold: str, prediction: str) -> float:
    return token_f1(split_words(unfenced(gold).lower()), split_words(unfenced(prediction).lower()))


def _calls(question: str, gold: str, prediction: str) -> bool:
    return same_json(gold, prediction) if is_call(gold) else bool(prediction.strip()) and not attempts_call(prediction)


def _nem(question: str, gold: str, prediction: str) -> bool:
    from epr_assets.evaluation.qdmr.nem import nem

    return nem(gold, prediction)


def _lf_em(question: str, gold: str, prediction: str) -> bool:
    from epr_assets.evaluation.qdmr.lf_em import lf_em

    return lf_em(question, gold, prediction)


_BUILT_IN = (
    Metric("em", lambda _, gold, prediction: unfenced(gold) == unfenced(prediction), "2"),
    Metric("f1", _f1, "2"),
    Metric("json", lambda _, gold, prediction: same_json(gold, prediction), "2"),
    Metric("calls", _calls),
    Metric("set", lambda _, gold, prediction: same_items(gold, prediction)),
    Metric("nem", _nem, "2"),
    Metric("lf_em", _lf_em),
)
METRICS = {metric.name: metric for metric in _BUILT_IN}
_BENCHMARK_EM = Metric("em", lambda _, gold, prediction: gold.strip() == prediction.strip())
_BREAK_EM = Metric("em", lambda _, gold, prediction: exact_match(gold, prediction))


def find_metric(name: str, folder: Path, decompositions: bool = False, benchmark: bool = False) -> Metric:
    """Find a built-in metric, or a user's `file.py:function` under `folder`.

    The benchmarks keep their published `em`, which allows no fence. BREAK's, for decompositions, also ignores case.
    """
    if name == "em" and (decompositions or benchmark):
        return _BREAK_EM if decompositions else _BENCHMARK_EM
    if name in METRICS:
        return METRICS[name]
    file, colon, function = name.rpartition(":")
    if not colon:
        raise unknown("metric", name, METRICS, "Name one of your own as file.py:function.")
    return _own_metric(folder / (file if file.endswith(".py") else f"{file.replace('.', '/')}.py"), function)


def suited_metric(outputs: Sequence[str]) -> tuple[str, str] | None:
    """Return the name and a description of the metric that suits these gold outputs, or None if `em` does."""
    structured = [output for output in outputs if is_structured(output)]
    calls = sum(map(is_call, structured))
    if calls and len(structured) < len(outputs):
        return "calls", "which compares tool calls by value, and takes any text where the reply was text"
    if calls or len(structured) > len(outputs) / 2:
        return "json", "which compares values and not their spelling"
    return None


def _own_metric(path: Path, name: str) -> Metric:
    try:
        function = runpy.run_path(str(path)).get(name)
    except Exception as error:
        raise EprError(f"Cannot load the metric from {path}: {error!r}. Fix the file or its name.") from error
    if not callable(function):
        raise EprError(f"{path} has no function {name}. Define {name}(input, gold, prediction) there.")

    def judge(question: str, gold: str, prediction: str) -> float:
        try:
            score = function(question, gold, prediction)
        except Exception as error:
            raise EprError(
                f"The metric {name}(input, gold, prediction) raised {error!r} on {question[:60]!r}. Fix it in {path}."
            ) from error
        if not (isinstance(score, numbers.Real) or hasattr(score, "dtype")) or not 0 <= float(score) <= 1:
            raise EprError(f"The metric {name} gave {score!r} for {question[:60]!r}. Return a bool, or 0 to 1.")
        return float(score)

    return Metric(name, judge, hashing.file_digest(path))
