"""`candidate_sets` chooses the pairs of examples that are worth scoring."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from epr_assets.errors import EprError
from epr_assets.files import write_rows
from epr_assets.methods.baselines import Bm25
from epr_assets.pipeline.examples import Examples
from epr_assets.pipeline.step import StepContext, step
from epr_assets.reads.context import Context, Switch
from epr_assets.reads.models import SENTENCE_ENCODER
from epr_assets.runtime.bm25 import BM25
from epr_assets.runtime.example import Example
from epr_assets.runtime.searcher import Scores
from epr_assets.store import Artifact, Summary, Values
from epr_assets.training.labels import CandidateSet, choose_queries, find_candidates


class CandidateSets(Artifact):
    key, table = "candidate_sets", "sets.parquet"

    def sets(self) -> list[CandidateSet]:
        return [CandidateSet(**row) for row in self.rows()]


@step(
    CandidateSets,
    needs=[Examples],
    reads=[
        "labels.queries",
        "labels.candidates",
        "labels.same_output",
        "labels.query",
        Switch("labels.retriever", {"bm25": Bm25.reads, "sbert": [SENTENCE_ENCODER]}),
    ],
)
def candidate_sets(ctx: StepContext, folder: Path, examples: Examples) -> Summary:
    """Each training query gets the pool examples whose outputs are most like its own."""
    if len(examples.pool) < 3:
        raise EprError(f"A pool of {len(examples.pool)} is too small to learn from. Raise data.pool_size, or add rows.")
    sets = find_sets(ctx, examples.pool, examples.holdout)
    write_rows(folder / "sets.parquet", map(vars, sets))
    values: Values = {"queries": len(sets), "candidate_pairs": sum(len(found.candidates) for found in sets)}
    return Summary(values=values, tables={"sample": show_set(sets[0], examples.all)})


def find_sets(ctx: Context, pool: list[Example], holdout: list[Example]) -> list[CandidateSet]:
    settings, examples = ctx.settings.labels, pool + holdout
    queries = choose_queries(len(pool), len(holdout), settings.queries)
    asked = [examples[query] for query in queries]
    if settings.retriever == "bm25":
        similarities = bm25_similarities(ctx, pool, asked)
    else:
        encoder = ctx[SENTENCE_ENCODER].load_untrained(ctx.settings.training.device)
        similarities = encoder.similarities(_matched_texts(ctx, pool), _matched_texts(ctx, asked))
    cap = None if settings.same_output == "all" else settings.same_output
    return find_candidates(examples, len(pool), queries, similarities, settings.candidates, cap)


def bm25_similarities(ctx: Context, pool: Sequence[Example], queries: Sequence[Example]) -> Iterable[Scores]:
    """Score the whole pool by BM25 for each training query."""
    settings = ctx.settings.retrieval
    bm25 = BM25(_matched_texts(ctx, pool), settings.lowercase, settings.positive_weights)
    return bm25.scores(_matched_texts(ctx, queries))


def _matched_texts(ctx: Context, examples: Sequence[Example]) -> list[str]:
    return [example.output if ctx.settings.labels.query == "output" else example.pair_text for example in examples]


def show_set(found: CandidateSet, examples: Sequence[Example]) -> list[dict[str, object]]:
    """Make a table of a query, and then of its best and worst candidates."""
    ranked = sorted(zip(found.scores, found.candidates, strict=True), reverse=True)
    count = min(3, (len(ranked) + 1) // 2)
    rows: list[tuple[str, float | None, int]] = [("query", None, found.query)]
    rows += [("best", round(score, 2), at) for score, at in ranked[:count]]
    rows += [("worst", round(score, 2), at) for score, at in ranked[count:][-count:]]
    return [
        {"role": role, "score": score, "input": examples[at].input_text, "output": examples[at].output}
        for role, score, at in rows
    ]
