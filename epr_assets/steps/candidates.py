"""`candidate_sets` chooses the pairs of examples that are worth scoring."""

from collections.abc import Sequence
from pathlib import Path

from epr_assets.errors import EprError
from epr_assets.files import write_rows
from epr_assets.labelling.settings import CandidateSettings
from epr_assets.labelling.similarity import CandidateRetriever
from epr_assets.runtime.example import Example
from epr_assets.steps.examples import Examples
from epr_assets.steps.step import step
from epr_assets.store import Artifact, Summary, Values
from epr_assets.training.labels import CandidateSet, choose_queries, find_candidates
from epr_assets.training.settings import DeviceSettings


class CandidateSets(Artifact):
    key, table = "candidate_sets", "sets.parquet"

    def sets(self) -> list[CandidateSet]:
        return [CandidateSet(**row) for row in self.rows()]

    @property
    def spares_same_output(self) -> bool:
        """Tell whether an example that has a query's output must never be one of its negatives."""
        return bool((self.manifest.upstream | self.manifest.reads)["labels.same_output"] != "all")


@step(CandidateSets)
def candidate_sets(
    folder: Path, examples: Examples, settings: CandidateSettings, retriever: CandidateRetriever, place: DeviceSettings
) -> Summary:
    """Each training query gets the pool examples whose outputs are most like its own."""
    if len(examples.pool) < 3:
        raise EprError(f"A pool of {len(examples.pool)} is too small to learn from. Raise data.pool_size, or add rows.")
    sets = find_sets(examples.pool, examples.holdout, settings, retriever, place.device)
    write_rows(folder / "sets.parquet", map(vars, sets))
    values: Values = {"queries": len(sets), "candidate_pairs": sum(len(found.candidates) for found in sets)}
    return Summary(values=values, tables={"sample": show_set(sets[0], examples.all)})


def find_sets(
    pool: list[Example], holdout: list[Example], settings: CandidateSettings, retriever: CandidateRetriever, device: str
) -> list[CandidateSet]:
    queries = choose_queries(len(pool), len(holdout), settings.queries)
    cap = None if settings.same_output == "all" else settings.same_output
    similarities = retriever.similarities(queries, device)
    return find_candidates(pool + holdout, len(pool), queries, similarities, settings.candidates, cap)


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
