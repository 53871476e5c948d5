"""All methods, the paper's in the order of its tables. A row here gives a method its assets."""

from collections.abc import Sequence

from epr_assets.data.outputs import outputs_repeat
from epr_assets.methods.baselines import Bm25, FixedSet, NoExamples, Random
from epr_assets.methods.costly import BruteForce, GoldCandidates, ScoredGoldCandidates
from epr_assets.methods.method import Method
from epr_assets.runtime.example import Example
from epr_assets.runtime.vote import VOTERS
from epr_assets.settings import Settings

_ROWS = (
    Method("zero_shot", "nothing, since its prompts hold none", NoExamples(), shots=0),
    Method("fixed", "how well one set for all inputs is spread over the pool", FixedSet(), same_for_all=True),
    Method("nearest", "BM25, whose top hit's output is the answer, with no LM", Bm25(), shots=1, looks_up=True),
    Method("vote", "the registered method, whose hits vote for the answer, with no LM", shots=VOTERS, looks_up=True),
    Method("random", "a seeded sample of the pool", Random()),
    Method("sbert", "the cosine of the inputs under a sentence encoder", recipe="pretrained"),
    Method("bm25", "BM25 of the inputs", Bm25()),
    Method(
        "brute_force",
        "a random sample, ranked by how likely the inference LM finds the input after each example's input",
        BruteForce(),
        costly=True,
    ),
    Method("dr_bm25", "a dual encoder trained on BM25 scores", recipe="contrastive", feedback="bm25"),
    Method("cbr", "a dual encoder trained on the overlap of outputs", recipe="contrastive", feedback="overlap"),
    Method("epr", "a dual encoder trained on the LM's scores", recipe="contrastive"),
    Method("epr_plus", "one encoder trained on a surrogate of the LM's scores, and a classifier", recipe="ranking"),
    Method("bm25_oracle", "BM25 of the outputs, queried with the gold output", Bm25("output"), oracle=True),
    Method(
        "lm_oracle",
        "the hits of bm25_oracle, re-sorted by the scoring LM with the gold output",
        ScoredGoldCandidates(),
        oracle=True,
        costly=True,
    ),
    Method(
        "any_correct_oracle",
        "each hit of bm25_oracle alone; right if any one of them gives the right answer",
        GoldCandidates(),
        oracle=True,
        costly=True,
        each_hit_alone=True,
        shots=1,
    ),
)

METHODS = {method.name: method for method in _ROWS}


def default_methods(settings: Settings, pool: Sequence[Example] | None = None) -> list[str]:
    """Return the methods of a run that names none. Given the pool, leave out `vote` unless its outputs repeat."""
    evaluation = settings.evaluation
    names = dict.fromkeys([*evaluation.baselines, "bm25", settings.registry.method, *evaluation.costly_methods])
    return [name for name in names if name != "vote" or pool is None or outputs_repeat(pool)]
