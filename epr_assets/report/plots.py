"""This draws the report's plots, as PNG files that are small enough for Dagster's event log."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

_BLUE, _ORANGE = "#2563a8", "#d9822b"


@contextmanager
def plotting(path: Path, title: str, size: tuple[float, float] = (6, 3.2)) -> Iterator[Axes]:
    """Give axes to draw on, and save their figure when the block ends."""
    figure = Figure(figsize=size, dpi=100, layout="constrained")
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
