"""A query's best candidates become its positives, and its worst become its hard negatives."""

from collections.abc import Sequence

from epr_assets import hashing
from epr_assets.data.label import Label
from epr_assets.labelling.candidates import CandidateSet
from epr_assets.serving.example import Example


def best_first(scored: CandidateSet, examples: Sequence[Example]) -> list[int]:
    query = examples[scored.query].id
    score = dict(zip(scored.candidates, scored.scores, strict=True))
    return sorted(score, key=lambda at: (-score[at], hashing.number(query, examples[at].id)))


def make_labels(
    sets: Sequence[CandidateSet], examples: Sequence[Example], k: int, spare_same_output: bool
) -> list[Label]:
    """Take the k best and the k worst of each set. A query that is left without either gets no label."""
    labels = []
    for scored in sets:
        ranked = best_first(scored, examples)
        count = min(k, len(ranked) // 2)
        output = examples[scored.query].output
        rest = [at for at in reversed(ranked[count:]) if not (spare_same_output and examples[at].output == output)]
        if count and rest:
            labels.append(Label(scored.query, ranked[:count], rest[:count]))
    return labels
