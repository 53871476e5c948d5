"""Whatever a language model writes gets a verdict."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from epr_assets.evaluation.qdmr.lf_em import lf_em
from epr_assets.evaluation.qdmr.nem import nem

QUESTION = "How many red cubes are there?"
GOLD = "return cubes ;return #1 that are red ;return number of #2"
MALFORMED = {
    "empty": "",
    "only separators": " ; ;return",
    "self-reference": "cubes; #2 that are red; number of #2",
    "cycle": "size of #2; #1 that are red; number of #2",
    "dangling reference": "cubes; #1 that are red; number of #4",
    "step zero": "cubes; #0 that are red; number of #2",
    "huge reference": "cubes; #1 that are red; number of #" + "9" * 3000,
    "reference beyond int's limit": "cubes; #1 that are red; number of #" + "9" * 5000,
    "Arabic-Indic digit": "cubes; #1 that are red; number of #\u0662",
    "superscript digit": "cubes; #1 that are red; number of #\u00b2",
    "lone surrogate": "cubes; #1 that are red \ud800x; number of #2",
    "thousands of steps": "cubes;" + ";".join(f"#{step} that are red" for step in range(1, 5000)),
    "deep chain": "cubes;" + ";".join(f"#{step} x" for step in range(1, 550)),
    "very long step": "cubes " * 100_000,
    "long compound": "cat " * 990,
}
PHRASES = (
    "#1|#1|#2|#2|#3|#|,|'s|the|a|that|is|are|if|which|where|of|and|or|both|for each|besides|not|sorted by|number of"
    "|highest|at least|same as|difference|there|any|left|behind|has|red|cubes|size|touching|two|true"
)
steps = st.lists(st.sampled_from(PHRASES.split("|")), max_size=8).map(" ".join)
quick = settings(derandomize=True, deadline=None, database=None, max_examples=100)


@pytest.mark.parametrize("prediction", MALFORMED.values(), ids=MALFORMED)
def test_a_malformed_prediction_is_wrong(prediction: str) -> None:
    assert not lf_em(QUESTION, GOLD, prediction)
    assert not nem(GOLD, prediction)


@pytest.mark.parametrize("step", ["#{0} , #{0}", "#{0} near #{0}", "#{0} of #{0}"])
def test_references_that_double_with_every_step_are_still_compared(step: str) -> None:
    rest = ";".join(step.format(number) for number in range(1, 200))
    assert lf_em(QUESTION, f"cubes;{rest}", f"the cubes;{rest}")
    assert nem(f"cubes;{rest}", f"the cubes;{rest}")
    assert not lf_em(QUESTION, f"cubes;{rest}", f"spheres;{rest}")
    assert not nem(f"cubes;{rest}", f"spheres;{rest}")


@quick
@given(st.text(), st.text())
def test_arbitrary_text_does_not_match(question: str, prediction: str) -> None:
    assert not lf_em(question, GOLD, prediction)
    assert not nem(GOLD, prediction)


@quick
@given(steps, steps)
def test_verdicts_do_not_depend_on_which_side_is_gold(one: str, other: str) -> None:
    one, other = (f"cubes; red; spheres; {step}" for step in (one, other))
    assert lf_em(QUESTION, one, other) == lf_em(QUESTION, other, one)
    assert nem(one, other) == nem(other, one)


@quick
@given(steps)
def test_the_order_of_steps_does_not_matter(step: str) -> None:
    gold = f"cubes; red; spheres; {step}"
    reordered = "spheres; red; cubes; " + step.translate(str.maketrans("13", "31"))
    assert lf_em(QUESTION, gold, reordered) == lf_em(QUESTION, gold, gold)
    assert nem(gold, reordered)
