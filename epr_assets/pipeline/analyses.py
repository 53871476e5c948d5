"""The paper's analyses of a trained method, each an asset."""

from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

from epr_assets.evaluation.analyses import copied_from
from epr_assets.evaluation.statistics import in_percent
from epr_assets.files import write_rows
from epr_assets.pipeline.evaluation import BaselineEvaluation, Evaluation
from epr_assets.pipeline.examples import Examples
from epr_assets.pipeline.index import FaissIndex
from epr_assets.pipeline.step import StepContext, step
from epr_assets.report.results import BASELINE, hit_lines
from epr_assets.store import Artifact, Summary

_MAPPED_EXAMPLES = 1500
_SHOWN_CLUSTERS = 10
_SHOWN_EXAMPLES = 3
_KINDS = ("exact", "abstract")


class Copying(Artifact):
    key = "{method}/copying"


class CopyDistance(Artifact):
    key = "{method}/copy_distance"


class EmbeddingMap(Artifact):
    key, table = "{method}/embedding_map", "points.parquet"


class SideBySide(Artifact):
    key = "{method}/side_by_side"


@step(Copying, needs=[Evaluation])
def copying(ctx: StepContext, folder: Path, evaluation: Evaluation) -> Summary:
    """How often an answer copies an output of its prompt, exactly or as a pattern, and how accurate it then is."""
    summary = Summary(tables={"copying": []})
    for kind in _KINDS if evaluation.results else ():
        judged = [(row, rank is not None) for row, rank in _copies(evaluation, kind)]
        summary.values[f"{kind}_copy_rate"] = fmean(copied for _, copied in judged)
        summary.tables["copying"].append(
            {
                "copy": kind,
                "rate %": _figure([row | {"score": float(copied)} for row, copied in judged]),
                "accuracy when copied %": _figure([row for row, copied in judged if copied]),
                "accuracy when new %": _figure([row for row, copied in judged if not copied]),
            }
        )
    return summary


@step(CopyDistance, needs=[Evaluation])
def copy_distance(ctx: StepContext, folder: Path, evaluation: Evaluation) -> Summary:
    """A histogram of the copied examples' ranks in their prompts."""
    from epr_assets.report.plots import plot_copy_distance

    exact, abstract = (
        [rank / len(row["hit_outputs"]) for row, rank in _copies(evaluation, kind) if rank is not None]
        for kind in _KINDS
    )
    plot_copy_distance(exact, abstract, folder / "copy_distance.png")
    return Summary(values={"exact_copies": len(exact), "abstract_copies": len(abstract)})


@step(EmbeddingMap, needs=[Examples, FaissIndex], uses_models=True)
def embedding_map(ctx: StepContext, folder: Path, examples: Examples, index: FaissIndex) -> Summary:
    """A t-SNE map of the learned embeddings, with their clusters and some members of each."""
    from epr_assets.evaluation.analyses import map_embeddings
    from epr_assets.report.plots import plot_map
    from epr_assets.runtime.dense import all_vectors, read_index

    # The pool is in hash order, so its head is a random sample.
    points, clusters = map_embeddings(all_vectors(read_index(index.path))[:_MAPPED_EXAMPLES])
    mapped = [
        {"cluster": int(cluster) + 1, "input": example.input_text, "output": example.output, "x": x, "y": y}
        for example, cluster, (x, y) in zip(examples.pool, clusters, points.tolist(), strict=False)
    ]
    write_rows(folder / "points.parquet", mapped)
    count = int(clusters.max()) + 1
    shown = range(min(count, _SHOWN_CLUSTERS))
    plot_map(points, clusters, shown, folder / "embedding_map.png")
    members = []
    for cluster in shown:
        rows = [row for row in mapped if row["cluster"] == cluster + 1]
        members += [
            {"cluster": cluster + 1, "size": len(rows), "input": row["input"], "output": row["output"]}
            for row in rows[:_SHOWN_EXAMPLES]
        ]
    return Summary(values={"mapped_examples": len(mapped), "clusters": count}, tables={"members": members})


@step(SideBySide, needs=[Evaluation, BaselineEvaluation])
def side_by_side(ctx: StepContext, folder: Path, evaluation: Evaluation, baseline: BaselineEvaluation) -> Summary:
    """Some examples on which the method and BM25 differ, with the top three hits of each."""
    both = list(zip(evaluation.verdicts(), baseline.verdicts(), strict=True))
    wins = {
        ctx.method.name: [(ours, theirs) for ours, theirs in both if ours["score"] > theirs["score"]],
        BASELINE: [(ours, theirs) for ours, theirs in both if ours["score"] < theirs["score"]],
    }
    rows = []
    for winner, pairs in wins.items():
        for ours, theirs in pairs[:_SHOWN_EXAMPLES]:
            row = {"winner": winner, "input": ours["input"], "gold": ours["gold"]}
            for name, verdict in ((ctx.method.name, ours), (BASELINE, theirs)):
                row[f"{name} answer"] = verdict["prediction"]
                row[f"{name} top hits"] = "\n".join(hit_lines(verdict)[:3])
            rows.append(row)
    return Summary(values={f"{name}_wins": len(pairs) for name, pairs in wins.items()}, tables={"examples": rows})


def _copies(evaluation: Evaluation, kind: str) -> Iterator[tuple[dict[str, Any], int | None]]:
    for row in evaluation.verdicts():
        yield row, copied_from(row["input"], row["prediction"], row["hit_inputs"], row["hit_outputs"], kind != "exact")


def _figure(verdicts: list[dict[str, Any]]) -> str:
    scores, groups = ([row[name] for row in verdicts] for name in ("score", "group"))
    return f"{in_percent(scores, groups)}, n = {len(scores):,}" if scores else "n = 0"
