"""This draws the report's plots, as PNG files that are small enough for Dagster's event log."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import BinaryIO

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from epr_assets.methods.table import METHODS
from epr_assets.report.results import Result

_BLUE, _ORANGE = "#2563a8", "#d9822b"


@contextmanager
def plotting(path: Path | BinaryIO, title: str, size: tuple[float, float] = (6, 3.2), dpi: int = 100) -> Iterator[Axes]:
    """Give axes to draw on, and save their figure when the block ends."""
    figure = Figure(figsize=size, dpi=dpi, layout="constrained")
    axes = figure.subplots()
    axes.set_title(title, loc="left", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    yield axes
    figure.savefig(path)


def plot_loss(losses: Sequence[float], path: Path) -> None:
    with plotting(path, "Training loss") as axes:
        steps, window = np.arange(1, len(losses) + 1), max(1, len(losses) // 20)
        axes.plot(steps, losses, color=_BLUE, alpha=0.25, linewidth=1, marker="." if len(losses) < 20 else "")
        axes.plot(steps[window - 1 :], np.convolve(losses, np.ones(window) / window, "valid"), color=_BLUE)
        axes.set(xlabel="step", ylabel="loss", ylim=(0, None))


def plot_copy_distance(exact: Sequence[float], abstract: Sequence[float], path: Path) -> None:
    with plotting(path, "Where in the prompt answers are copied from") as axes:
        edges = np.linspace(0, 1, 9).tolist()
        axes.hist([abstract, exact], bins=edges, color=[_BLUE, _ORANGE], label=["abstract copy", "exact copy"])
        axes.set(xlabel="rank of the copied example / examples in the prompt (0 is the top hit)", ylabel="answers")
        axes.set_ylim(0, max(1.0, axes.get_ylim()[1]))
        axes.legend(frameon=False)


def plot_tokens(results: Sequence[Result], chosen: Result | None, image: BinaryIO) -> None:
    """Draw each method as a line through its counts of examples, with 95% intervals, and ring the chosen result."""
    with plotting(image, "Accuracy against prompt tokens", (5, 4.4), dpi=200) as axes:
        for method, marker in zip(dict.fromkeys(result.method for result in results), cycle("osD^vP")):
            own = [result for result in results if result.method == method and result.prompt_tokens is not None]
            tokens = np.array([result.prompt_tokens for result in own])
            value, low, high = (np.array([100 * one.row[name] for one in own]) for name in ("value", "low", "high"))
            label = METHODS[method].label if method in METHODS else method
            (line,) = axes.plot(tokens, value, marker=marker, markersize=5, label=label, clip_on=False)
            axes.vlines(tokens, low, high, color=line.get_color(), alpha=0.35)
            for result, point in zip(own, zip(tokens, value, strict=True), strict=True) if len(own) > 1 else ():
                axes.annotate(
                    str(result.shots), point, (5, -10), textcoords="offset points", color=line.get_color(), size=9
                )
        if chosen and chosen.prompt_tokens is not None:
            x, y = [chosen.prompt_tokens], [100 * chosen.row["value"]]
            axes.scatter(x, y, 190, facecolors="none", edgecolors="black", clip_on=False, label="recommended")
        axes.set(xlabel="mean prompt tokens", ylabel=f"{results[0].row['metric']} %", ylim=(0, None))
        axes.figure.legend(loc="outside lower center", ncols=3, frameon=False)


def plot_map(points: NDArray[np.float64], clusters: NDArray[np.int64], named: Sequence[int], path: Path) -> None:
    """Draw the points by cluster, and number the named clusters. A point with a negative cluster belongs to none."""
    with plotting(path, "The pool as its encoder sees it (t-SNE, OPTICS clusters)", (6, 5)) as axes:
        loose = clusters < 0
        axes.scatter(points[loose, 0], points[loose, 1], s=5, color="#c4c9d0", linewidths=0)
        colours = colormaps["tab10"](clusters[~loose] % 10)
        axes.scatter(points[~loose, 0], points[~loose, 1], s=7, color=colours, linewidths=0)
        for cluster in named:
            x, y = points[clusters == cluster].mean(axis=0)
            axes.annotate(str(cluster + 1), (x, y), xytext=(5, 5), textcoords="offset points", weight="bold")
        axes.set_axis_off()
