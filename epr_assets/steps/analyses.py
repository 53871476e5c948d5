"""The paper's analyses of a trained method, each an asset."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from epr_assets.evaluation.statistics import interval
from epr_assets.pipeline.pipeline import Pipeline
from epr_assets.pipeline.step import Step
from epr_assets.report.results import BASELINE, results_of
from epr_assets.rows import write_rows
from epr_assets.store.store import Summary

_MAPPED_EXAMPLES = 1500
_SHOWN_CLUSTERS = 10
_SHOWN_EXAMPLES = 3
_KINDS = ("exact", "abstract")


def _verdicts(run: Pipeline, method: str) -> list[dict[str, Any]]:
    """Those of the first inference LM."""
    results = results_of(run.artifact(f"{method}/evaluation"))
    return results[0].verdicts() if results else []


def _copies(run: Pipeline, method: str, kind: str) -> Iterator[tuple[dict[str, Any], int | None]]:
    from epr_assets.evaluation.copying import copied_from

    for row in _verdicts(run, method):
        yield row, copied_from(row["input"], row["prediction"], row["hit_inputs"], row["hit_outputs"], kind != "exact")


def _figure(scores: list[float]) -> str:
    if not scores:
        return "n = 0"
    low, high = interval(scores)
    return f"{fmean(scores):.1%} ({low:.1%} to {high:.1%}, n = {len(scores)})"


def _copying(method: str, run: Pipeline, folder: Path) -> Summary:
    summary = Summary(tables={"copying": []})
    for kind in _KINDS if _verdicts(run, method) else ():
        judged = [(row["score"], rank is not None) for row, rank in _copies(run, method, kind)]
        summary.values[f"{kind}_copy_rate"] = fmean(copied for _, copied in judged)
        summary.tables["copying"].append(
            {
                "copy": kind,
                "rate": _figure([float(copied) for _, copied in judged]),
                "accuracy when copied": _figure([score for score, copied in judged if copied]),
                "accuracy when new": _figure([score for score, copied in judged if not copied]),
            }
        )
    return summary


def _copy_distance(method: str, run: Pipeline, folder: Path) -> Summary:
    from epr_assets.report.plots import plot_copy_distance

    exact, abstract = (
        [rank / len(row["hit_outputs"]) for row, rank in _copies(run, method, kind) if rank is not None]
        for kind in _KINDS
    )
    plot_copy_distance(exact, abstract, folder / "copy_distance.png")
    return Summary(values={"exact_copies": len(exact), "abstract_copies": len(abstract)})


def _embedding_map(method: str, run: Pipeline, folder: Path) -> Summary:
    from epr_assets.evaluation.embedding_map import map_embeddings
    from epr_assets.report.plots import plot_map
    from epr_assets.serving.dense import all_vectors, read_index

    vectors = all_vectors(read_index(run.artifact(f"{method}/faiss_index").path))
    # The pool is in hash order, so its head is a random sample.
    points, clusters = map_embeddings(vectors[:_MAPPED_EXAMPLES])
    mapped = [
        {"cluster": int(cluster) + 1, "input": example.input_text, "output": example.output, "x": x, "y": y}
        for example, cluster, (x, y) in zip(run.data.pool, clusters, points.tolist(), strict=False)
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


def _side_by_side(method: str, run: Pipeline, folder: Path) -> Summary:
    both = list(zip(_verdicts(run, method), _verdicts(run, BASELINE), strict=True))
    wins = {
        method: [(ours, theirs) for ours, theirs in both if ours["score"] > theirs["score"]],
        BASELINE: [(ours, theirs) for ours, theirs in both if ours["score"] < theirs["score"]],
    }
    rows = []
    for winner, pairs in wins.items():
        for ours, theirs in pairs[:_SHOWN_EXAMPLES]:
            row = {"winner": winner, "input": ours["input"], "gold": ours["gold"]}
            for name, verdict in ((method, ours), (BASELINE, theirs)):
                hits = list(map(" → ".join, zip(verdict["hit_inputs"], verdict["hit_outputs"], strict=True)))
                row |= {f"{name} answer": verdict["prediction"], f"{name} top hits": "\n".join(hits[:3])}
            rows.append(row)
    return Summary(values={f"{name}_wins": len(pairs) for name, pairs in wins.items()}, tables={"examples": rows})


def _analyses(method: str) -> list[Step]:
    evaluation = f"{method}/evaluation"
    return [
        Step(
            f"{method}/copying",
            "How often answers copy an output of their prompt, exactly or as a pattern, and how often they are right.",
            partial(_copying, method),
            needs=(evaluation,),
            method=method,
        ),
        Step(
            f"{method}/copy_distance",
            "How far from the top hit the copied examples stand.",
            partial(_copy_distance, method),
            needs=(evaluation,),
            method=method,
        ),
        Step(
            f"{method}/embedding_map",
            "A t-SNE map of the learned embeddings, with its clusters and their members.",
            partial(_embedding_map, method),
            needs=(f"{method}/faiss_index",),
            method=method,
            uses_models=True,
        ),
        Step(
            f"{method}/side_by_side",
            f"Examples on which {method} and {BASELINE} differ, with the top three hits of each.",
            partial(_side_by_side, method),
            needs=(evaluation, f"{BASELINE}/evaluation"),
            method=method,
        ),
    ]


ANALYSES = [*_analyses("epr"), *_analyses("epr_plus")]
