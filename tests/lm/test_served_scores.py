import pytest

from epr_assets.errors import EprError
from epr_assets.lm.served.replies import Reply
from epr_assets.lm.served.scores import check_not_shifted, target_score

LOST = "\ufffd"


def reply(tokens, values, generated=1, **more):
    logprobs = {"tokens": tokens, "token_logprobs": values, **more}
    return Reply.model_validate({"choices": [{"logprobs": logprobs}], "usage": {"completion_tokens": generated}})


@pytest.mark.parametrize(
    ("context", "target", "context_tokens", "target_tokens"),
    [
        pytest.param("a b\t", "c d", ["a", " b", "\t"], ["c", " d"], id="clean join"),
        pytest.param("a\t", "c", ["<|begin_of_text|>", "a", "\t"], ["c"], id="start token"),
        pytest.param("a: ", "c d", ["a", ":"], [" c", " d"], id="straddling token"),
        pytest.param("a a", " a", ["a", " a"], [" a"], id="target repeats the context"),
        pytest.param("a\t", "", ["a", "\t"], [], id="empty target"),
        pytest.param("a b:", " c d", ["<s>", "a", "b", ":"], ["c", "d"], id="leading spaces lost"),
        pytest.param("🙂\t", "🙂x", [LOST, LOST, "\t"], [LOST, LOST, "x"], id="parts replaced"),
        pytest.param("🙂\t", "🙂🙂", ["", "", "\t"], ["", "", "", ""], id="parts dropped"),
        pytest.param("🙂", "x", ["", ""], ["x"], id="parts end the context"),
        pytest.param("a: ", "€5", ["a", ":"], [" " + LOST, LOST, "5"], id="straddling part"),
        pytest.param("a: ", "€5", ["a", ":"], ["bytes: \\xe2\\x82", "bytes:\\xac", "5"], id="parts as bytes"),
        pytest.param("a: ", "€5", ["a", ":"], ["", " €", "5"], id="character on its last part"),
        pytest.param("天気は", "晴れ", ["天気", "は"], ["", "晴", "れ"], id="no ASCII at the join"),
    ],
)
@pytest.mark.parametrize("generated", [[], ["x"], [LOST, LOST]])
def test_the_score_sums_exactly_the_tokens_of_the_target(context, target, context_tokens, target_tokens, generated):
    tokens = context_tokens + target_tokens + generated
    # Powers of two give every set of tokens its own sum.
    values = [-(2.0**place) for place in range(len(tokens))]
    expected = sum(values[len(context_tokens) :][: len(target_tokens)])
    assert target_score(reply(tokens, [None, *values[1:]], len(generated)), context, target) == expected


@pytest.mark.parametrize(
    ("context", "target", "tokens", "values"),
    [
        pytest.param("a", "b", ["a", "c", "x"], [None, -1, -1], id="other text"),
        pytest.param("a", "b", ["a", "b", "x"], [None, None, -1], id="missing value"),
        pytest.param("a", "b", ["a", "b", "x"], [None, float("nan"), -1], id="not a number"),
        pytest.param("a", "b", ["a", "b", "x"], [-1, -1], id="too few values"),
        pytest.param("🙂", "🙂", [LOST] * 4 + ["x"], [None] + [-1] * 4, id="illegible join"),
    ],
)
def test_a_score_is_never_guessed(context, target, tokens, values):
    with pytest.raises(EprError, match=r"lm\.scoring"):
        target_score(reply(tokens, values), context, target)


def test_log_probabilities_that_are_off_by_one_token_are_refused():
    def with_likeliest(likeliest):
        top = [None, *({"other": -9.0, token: -0.1} for token in likeliest)]
        return reply(list("abcd"), [None, -1, -1, -1], top_logprobs=top)

    check_not_shifted(with_likeliest("bcd"))
    with pytest.raises(EprError, match="off by one"):
        check_not_shifted(with_likeliest("cde"))
