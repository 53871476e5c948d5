"""The report's plots, as PNG files that are small enough for Dagster's event log."""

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

from epr_assets.report.results import Result, shots_order

_BLUE, _ORANGE = "#2563a8", "#d9822b"


@contextmanager
def plotting(path: Path | BinaryIO, title: str, size: tuple[float, float] = (6, 3.2), dpi: int = 100) -> Iterator[Axes]:
    """Yield axes to draw on, and save their figure when the block ends."""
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


def plot_tokens(results: Sequence[Result], ringed: Sequence[Result], image: BinaryIO) -> None:
    """Draw each method as a line through its counts of examples, with 95% intervals.

    A marker's shape tells the count, since labels beside the points would overlap where methods score alike.
    """
    sized = [result for result in results if result.prompt_tokens is not None]
    counts = sorted({result.shots for result in sized if result.kind.shots is None}, key=shots_order)
    markers = dict(zip(counts, cycle("o^sDvP<>ph")))
    with plotting(image, "Accuracy against prompt tokens", (5, 5), dpi=200) as axes:
        for label in dict.fromkeys(result.kind.label for result in sized):
            own = [result for result in sized if result.kind.label == label]
            tokens = np.array([result.prompt_tokens for result in own])
            value, low, high = (np.array([100 * one.row[name] for one in own]) for name in ("value", "low", "high"))
            colour = axes.plot(tokens, value, label=label)[0].get_color()
            axes.vlines(tokens, low, high, color=colour, alpha=0.35)
            for result, x, y in zip(own, tokens, value, strict=True):
                marker = markers[result.shots] if result.kind.shots is None else "X"
                axes.plot(x, y, marker, color=colour, markersize=5, clip_on=False)
                if any(result.row == one.row for one in ringed):
                    axes.scatter(x, y, 190, facecolors="none", edgecolors="black", clip_on=False)
        for shots, marker in markers.items():
            axes.plot([], [], marker, color="grey", markersize=5, label=f"shots: {shots}")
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
