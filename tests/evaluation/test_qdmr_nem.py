import pytest

from epr_assets.evaluation.qdmr.nem import canonical_labels, nem, rewrite
from epr_assets.evaluation.qdmr.nem_tagger import analyse, tokenize


@pytest.mark.parametrize(
    ("steps", "labels"),
    [
        (["the red cubes", "number of #1"], ["cube", "red", "FILTER(@@1@@,@@2@@)", "AGGREGATE[COUNT](@@3@@)"]),
        (["cubes", "spheres", "#1 behind #2"], ["cube", "sphere", "FILTER[POS_BEHIND_OF](@@1@@,@@2@@)"]),
        (["spheres", "cubes", "#1 , #2"], ["cube", "sphere", "UNION(@@2@@,@@1@@)"]),
        (["cubes", "is there any #1"], ["cube", "BOOLEAN[EXIST](@@1@@)"]),
        (["cats", "ages", "#1 where #2 is at most 5"], ["5", "age", "cat", "COMPARATIVE[=<](@@3@@,@@2@@,@@1@@)"]),
    ],
)
def test_normal_form(steps: list[str], labels: list[str]) -> None:
    assert canonical_labels(rewrite([analyse(step) for step in steps])) == labels


def test_tokens_are_cut_as_spacy_cuts_them() -> None:
    expected = "@@12@@ 's blue - green 50-run mark , did n't pass 1,000.5 at 3 pm"
    assert tokenize("#12's blue-green 50-run Mark, didn't pass 1,000.5 at 3pm") == expected.split()


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("number of largest cities", "number/NN of/IN large/JJS city/NNS"),
        ("states that border #1", "state/NNS that/WDT border/VBZ @@1@@/NNS"),
        ("#1 that are round", "@@1@@/NNS that/WDT be/VBP round/JJ"),
        ("the left of metallic touchdowns", "the/DT left/NN of/IN metallic/JJ touchdown/NNS"),
        ("who has flown to denver", "who/WP have/VBZ fly/VBN to/TO denver/NN"),
    ],
)
def test_words_get_their_lemma_and_the_tag_that_fits_their_place(step: str, expected: str) -> None:
    assert [f"{word.lemma}/{word.tag}" for word in analyse(step)] == expected.split()


@pytest.mark.parametrize(
    ("gold", "prediction"),
    [
        ("the red cubes", "cube; #1 that is red"),
        ("flights; #1 from denver; #2 to boston", "flights; #1 to boston; #2 from denver"),
        ("cats; dogs; #1 , #2", "dogs; cats; #2 and #1"),
        ("ages; the highest of #1", "ages; largest of #1"),
    ],
)
def test_rewordings_match(gold: str, prediction: str) -> None:
    assert nem(gold, prediction)


@pytest.mark.parametrize(
    ("gold", "prediction"),
    [
        ("flights; #1 from denver", "flights; #1 to denver"),
        ("ages; highest of #1", "ages; lowest of #1"),
        ("cats; dogs; #1 , #2", "cats; dogs; #2 , #1"),
    ],
)
def test_other_words_or_another_order_of_arguments_do_not_match(gold: str, prediction: str) -> None:
    assert not nem(gold, prediction)


def test_a_dangling_reference_matches_only_an_exact_copy() -> None:
    assert nem("return cubes ;return size of #3", "cubes; size of #3")
    assert not nem("cubes; size of #3", "the cubes; size of #3")
