"""This plots accuracy against the LM pairs that were scored."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from epr_assets.pipeline.pipeline import Pipeline
from epr_assets.report.plots import plotting
from epr_assets.report.results import Result


def pairs_behind(result: Result, pipeline: Pipeline) -> int:
    return int(pipeline.artifact("lm_scores").summary.values["pairs"]) if result.row["scoring_lm"] else 0


def plot_pairs(results: Sequence[tuple[Result, Pipeline]], path: Path) -> None:
    """A method that learns from no pairs is a level line."""
    points, curves = [(pairs_behind(result, pipeline), result) for result, pipeline in results], defaultdict(list)
    for pairs, result in points:
        curves[result.row["method"]].append([pairs, *(100 * result.row[key] for key in ("value", "low", "high"))])
    first = points[0][1].row
    with plotting(path, f"{first['dataset']} {first['split']}, n = {first['n']}, with 95% intervals") as axes:
        for method, curve in curves.items():
            pairs, value, low, high = np.array(sorted(curve)).T
            if pairs.any():
                axes.errorbar(pairs, value, (value - low, high - value), marker="o", capsize=3, label=method)
            else:
                axes.axhline(value[0], color="grey", linestyle="--", label=method)
        ticks = sorted({pairs for pairs, _ in points if pairs})
        axes.set(xscale="log", xlabel="LM pairs scored", ylabel=f"{first['metric']} %")
        axes.set_xticks(ticks, [f"{pairs:,}" for pairs in ticks])
        axes.minorticks_off()
        axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
