import pytest

from epr_assets.evaluation.qdmr.steps import exact_match, split_steps


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        ("return  cubes ;return the\tnumber of  #1", ["cubes", "the number of #1"]),
        ("flights that returned;Return #1", ["flights that ed", "Return #1"]),
        ("a return flight;;", ["a flight", "", ""]),
    ],
)
def test_steps_lose_extra_spaces_and_every_lower_case_return(text: str, steps: list[str]) -> None:
    assert split_steps(text) == steps


def test_exact_match_ignores_case_spacing_and_return() -> None:
    assert exact_match("return Cubes ;return number of  #1", "cubes;number of #1")


@pytest.mark.parametrize("prediction", ["the cubes; number of #1", "cubes; number of #1;", "number of #2; cubes", ""])
def test_exact_match_counts_every_word_and_step_in_order(prediction: str) -> None:
    assert not exact_match("cubes; number of #1", prediction)
