"""Analyses of answers: why one is wrong, which copy an example, and a map of the embeddings.

A pattern is an output with the words of its own input masked. For a tool call, it is the names of the tool and of its
arguments, since their values often come from much earlier turns.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from epr_assets.data import outputs
from epr_assets.evaluation.json_values import is_call
from epr_assets.runtime.chat import read_calls
from epr_assets.runtime.example import Example


def pattern(text: str, output: str) -> tuple[str | None, ...]:
    calls = [call for call in read_calls(output) if isinstance(call["arguments"], dict)]
    return tuple(f"{call['name']}{sorted(call['arguments'])}" for call in calls) or outputs.pattern(text, output)


class PoolPatterns:
    def __init__(self, pool: Sequence[Example]) -> None:
        self._pool, self._outputs = pool, {example.output for example in pool}

    @cached_property
    def _patterns(self) -> set[tuple[str | None, ...]]:
        return {pattern(example.input_text, example.output) for example in self._pool}

    def has(self, input_text: str, output: str) -> bool:
        """Tell whether the pool has this output or its pattern."""
        return output in self._outputs or pattern(input_text, output) in self._patterns


def cause_of_miss(verdict: Mapping[str, Any], looks_up: bool, any_text: bool = False) -> str:
    """Name the first of the report's causes that fits a verdict, or return "" for a right answer.

    `any_text` says that the metric takes any text where the gold output is text.
    """
    if verdict["score"] == 1:
        return ""
    if verdict["fault"]:
        return str(verdict["fault"])
    if any_text and not is_call(verdict["gold"]):
        return "false_call"
    if copied_from(verdict["input"], verdict["gold"], verdict["hit_inputs"], verdict["hit_outputs"], True) is not None:
        return "outvoted" if looks_up else "not_followed"
    return "not_shown" if verdict["pattern_in_pool"] else "new_pattern"


def copied_from(
    text: str, prediction: str, hit_inputs: Sequence[str], hit_outputs: Sequence[str], abstract: bool
) -> int | None:
    """Return the rank, from 0, of the best hit that the prediction copies. An exact copy is an abstract one too."""
    wanted = pattern(text, prediction)
    for rank, (hit_input, hit_output) in enumerate(zip(hit_inputs, hit_outputs, strict=True)):
        if prediction == hit_output or (abstract and wanted == pattern(hit_input, hit_output)):
            return rank
    return None


def map_embeddings(vectors: NDArray[np.float32]) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Return each vector's t-SNE point and its OPTICS cluster: 0 is the largest, and -1 is none."""
    from sklearn.cluster import OPTICS
    from sklearn.manifold import TSNE

    perplexity = min(30.0, (len(vectors) - 1) / 3)
    points = TSNE(perplexity=perplexity, max_iter=500, init="random", random_state=0).fit_transform(vectors)
    with np.errstate(divide="ignore", invalid="ignore"):
        found = OPTICS(min_samples=max(2, len(vectors) // 100)).fit_predict(points)
    by_size = np.argsort(-np.bincount(found[found >= 0]), kind="stable")
    numbers = {int(cluster): number for number, cluster in enumerate(by_size)}
    return points, np.array([numbers.get(cluster, -1) for cluster in found])
