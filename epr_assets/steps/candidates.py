"""The `candidate_sets` asset."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from epr_assets.errors import EprError
from epr_assets.labelling.candidates import CandidateSet, choose_queries, find_candidates
from epr_assets.pipeline.pipeline import Pipeline
from epr_assets.pipeline.step import Check, Step
from epr_assets.rows import read_rows, write_rows
from epr_assets.serving.ranking import Scores
from epr_assets.store.store import Summary, Values

if TYPE_CHECKING:
    from epr_assets.serving.sbert import SentenceEncoder

SETS_FILE = "sets.parquet"


def queries_of(run: Pipeline) -> list[int]:
    return choose_queries(len(run.data.pool), len(run.data.holdout), run.settings.labels.queries)


def sentence_encoder(run: Pipeline) -> "SentenceEncoder":
    from epr_assets.serving.sbert import SentenceEncoder

    name = run.settings.retrieval.sbert_model
    return SentenceEncoder(name, run.models.revision(name), run.settings.training.device)


def sentence_encoder_reads(run: Pipeline) -> dict[str, object]:
    return {"retrieval.sbert_model": run.models.pinned(run.settings.retrieval.sbert_model)}


def similarities(run: Pipeline, retriever: str, queries: Sequence[int]) -> Iterable[Scores]:
    by_output = run.settings.labels.query == "output"
    texts = [example.output if by_output else example.pair_text for example in run.data.training]
    documents, asked = texts[: len(run.data.pool)], [texts[query] for query in queries]
    if retriever == "bm25":
        from epr_assets.serving.bm25 import BM25

        return BM25(documents, run.settings.retrieval.lowercase).scores(asked)
    return sentence_encoder(run).similarities(documents, asked)


def compute_sets(run: Pipeline) -> list[CandidateSet]:
    labels, queries = run.settings.labels, queries_of(run)
    cap = None if labels.same_output == "all" else labels.same_output
    rows = similarities(run, labels.retriever, queries)
    return find_candidates(run.data.training, len(run.data.pool), queries, rows, labels.candidates, cap)


def stored_sets(run: Pipeline, key: str = "candidate_sets") -> list[CandidateSet]:
    return [CandidateSet(**row) for row in read_rows(run.artifact(key).path / SETS_FILE)]


def show_set(run: Pipeline, found: CandidateSet) -> list[dict[str, object]]:
    """A query, then its best and worst candidates."""
    ranked = sorted(zip(found.scores, found.candidates, strict=True), reverse=True)
    count = min(3, (len(ranked) + 1) // 2)
    rows: list[tuple[str, float | None, int]] = [("query", None, found.query)]
    rows += [("best", round(score, 2), at) for score, at in ranked[:count]]
    rows += [("worst", round(score, 2), at) for score, at in ranked[count:][-count:]]
    examples = run.data.training
    return [
        {"role": role, "score": score, "input": examples[at].input_text, "output": examples[at].output}
        for role, score, at in rows
    ]


def _reads(run: Pipeline) -> dict[str, object]:
    settings = run.settings
    own = settings.pick("labels.candidates", "labels.retriever", "labels.query", "labels.same_output", "labels.queries")
    if settings.labels.retriever == "bm25":
        return own | settings.pick("retrieval.lowercase")
    return own | sentence_encoder_reads(run)


def _build(run: Pipeline, folder: Path) -> Summary:
    if len(run.data.pool) < 3:
        raise EprError(f"A pool of {len(run.data.pool)} is too small to learn from. Raise data.pool_size, or add rows.")
    sets = compute_sets(run)
    write_rows(folder / SETS_FILE, map(vars, sets))
    values: Values = {"queries": len(sets), "candidate_pairs": sum(len(found.candidates) for found in sets)}
    return Summary(values=values, tables={"sample": show_set(run, sets[0])})


CANDIDATE_SETS = Step(
    "candidate_sets",
    "For each training query, the pool examples with the most similar outputs.",
    _build,
    needs=("examples",),
    reads=_reads,
    check=Check(
        "no_own_candidate",
        "No example is among its own candidates.",
        lambda run: sum(found.query in found.candidates for found in stored_sets(run)),
    ),
)
