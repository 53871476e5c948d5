"""A way of prompting is written here as `METHOD SHOTS RIGHT`: it answers the first RIGHT of n examples rightly."""

import re
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from epr_assets.evaluation.statistics import compare, interval
from epr_assets.report.advice import advise


@dataclass(eq=False)
class Made:
    method: str
    shots: int | str
    scores: dict

    @property
    def prompt_tokens(self):
        return 0 if self.method == "nearest" else 1000 + 50 * (40 if self.shots == "all" else self.shots)

    @property
    def row(self):
        scores = list(self.scores.values())
        about = {"dataset": "faq", "lm": "chat:x", "split": "dev", "metric": "em", "n": len(scores)}
        figures = dict(zip(("value", "low", "high"), (sum(scores) / len(scores), *interval(scores)), strict=True))
        return about | figures | {"method": self.method, "max_examples": self.shots}

    def against(self, other):
        return compare(self.scores, other.scores)


def made(method, shots, right, n):
    return Made(method, shots if shots == "all" else int(shots), {str(at): float(at < int(right)) for at in range(n)})


def advice(ways, n=200):
    return advise([made(*way.split(), n) for way in ways.split(",")])


# Up to five examples that only one side gets right are no clear difference, and six are: p = 2 / 2**6.
CASES = [
    ("bm25 8 100, epr_plus 8 140, zero_shot 0 20", 200, "epr_plus 8", "Training pays", "not shown|too few"),
    ("bm25 8 138, epr_plus 8 140", 200, "epr_plus 8", "Training is not shown to pay: bm25 with 8 shots", "pays"),
    ("bm25 8 140, epr_plus 8 140", 200, "bm25 8", 'registry.method = "bm25"', "pays"),
    ("bm25 8 140, epr_plus 8 100", 200, "bm25 8", "does not pay: epr_plus with 8 shots is clearly worse", "pays"),
    ("bm25 1 100, bm25 2 134, bm25 4 135, bm25 8 140", 200, "bm25 4", "best are 4 for bm25", "Training"),
    ("bm25 4 100, bm25 all 140", 200, "bm25 all", 'prompt.max_examples = "all"', "too few"),
    ("zero_shot 0 138, bm25 8 140", 200, "zero_shot 0", "1,000 prompt tokens, against 1,400 for bm25", "epr run"),
    ("fixed 4 138, bm25 4 140", 200, "fixed 4", "Retrieval is not shown to pay.*cannot cache retrieved", "epr run"),
    ("random 4 139, bm25 4 140, bm25 1 50", 200, "bm25 4", "Retrieval is not shown to pay: random", "use random"),
    ("nearest 1 139, bm25 8 140", 200, "nearest 1", "nearest is as good as the LM.*costs no tokens", "max_examples"),
    ("nearest 1 180, bm25 8 140", 200, "nearest 1", "nearest is better than the LM.*k=1", "as good"),
    ("nearest 1 100, bm25 8 140", 200, "bm25 8", "every cheaper way is clearly worse", "nearest"),
    ("zero_shot 0 2, nearest 1 3, bm25 8 7", 10, "bm25 8", "10 examples are too few to tell", "as good"),
    ("bm25 8 100, fixed 8 50, lm_oracle 8 190, brute_force 8 190", 200, "bm25 8", "50.0%", "oracle|brute"),
    ("bm25 8 100, fixed 8 50, retired 8 190", 200, "bm25 8", "interval 43.1 to 56.9", "retired"),
]


@pytest.mark.parametrize(("ways", "n", "chosen", "said", "unsaid"), CASES)
def test_the_cheapest_way_that_is_shown_to_be_as_good_is_advised(ways, n, chosen, said, unsaid):
    told = advice(ways, n).as_json()
    text = " ".join(told["text"].replace("`", "").split())
    assert f"{told['method']} {told['max_examples']}" == chosen
    assert text.startswith(f"For faq with chat:x, use {told['method']}")
    assert re.search(said, text)
    assert not re.search(unsaid, text)


@pytest.mark.parametrize("ways", ["bm25 8 100", "bm25 8 100, random 8 10, bm25_oracle 8 150", "lm_oracle 8 150"])
def test_without_two_usable_ways_there_is_no_advice(ways):
    assert advice(ways) is None


def test_where_no_answer_is_right_nothing_is_advised():
    told = advice("zero_shot 0 0, bm25 8 0").as_json()
    assert (told["method"], "nothing can be recommended" in told["text"]) == (None, True)


def test_each_method_has_its_own_fewest_shots():
    ways = "fixed 1 50, fixed 4 52, bm25 1 90, bm25 4 140, epr 4 150, bm25_oracle 1 10, bm25_oracle 4 190"
    assert advice(ways).fewest_shots == {"fixed": 1, "bm25": 4}


WAYS = [("zero_shot", 0), ("nearest", 1), *((name, k) for name in ("fixed", "bm25", "epr") for k in (1, 4))]


@given(st.dictionaries(st.sampled_from(WAYS), st.integers(1, 40), min_size=2))
def test_the_advice_is_never_clearly_worse_than_any_way_and_ignores_their_order(right):
    results = [made(*way, count, 40) for way, count in right.items()]
    chosen = advise(results).chosen
    assert not any(chosen.against(other).clearly_worse for other in results)
    assert advise(results[::-1]).chosen is chosen
