"""The scorer must agree with one pair a pass through transformers' own forward."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from epr_assets.lm.local import linear, scoring
from epr_assets.lm.local.lm import LocalLM
from epr_assets.lm.local.network import Network
from tests.tiny_models import WINDOW, load, threads

FAST = ["llama", "mistral", "qwen2", "qwen3", "gpt2", "gpt_neo"]
EXAMPLES = [
    ("wake me up at six tomorrow", "[IN:CREATE_ALARM [SL:DATE_TIME at six tomorrow ] ]"),
    ("wake me up at six", "[IN:CREATE_ALARM [SL:DATE_TIME at six ] ]"),
    ("what is the weather in Zürich", "[IN:GET_WEATHER [SL:LOCATION Zürich ] ]"),
    ("what is the weather in Zürich", "[IN:GET_WEATHER ]"),
    ("call", "电话"),
]
PAIRS = [(f"{a}\t{b}\n", f"{x}\t", f"{y}\n") for a, b in EXAMPLES for x, y in EXAMPLES]


@torch.inference_mode()
def plain_score(name, demonstration, query, target):
    tokenizer, model = load(name)
    encoded = tokenizer(demonstration + query + target, return_offsets_mapping=True, split_special_tokens=True)
    ids = encoded["input_ids"]
    scored = [end > len(demonstration + query) for _, end in encoded["offset_mapping"]]
    if not ids or scored[0]:
        ids, scored = [tokenizer.bos_token_id, *ids], [False, *scored]
    log_probabilities = model(torch.tensor([ids])).logits[0].log_softmax(-1)
    return sum(float(log_probabilities[i - 1, ids[i]]) for i in range(len(ids)) if scored[i])


def plain_scores(name, pairs):
    return pytest.approx([plain_score(name, *pair) for pair in pairs], abs=5e-3)


@pytest.fixture
def passes(monkeypatch):
    """Record the number of tokens in each forward pass."""
    sizes, forward = [], Network.forward

    def counting(self, tokens, *rest):
        sizes.append(len(tokens))
        return forward(self, tokens, *rest)

    monkeypatch.setattr(Network, "forward", counting)
    return sizes


@pytest.mark.parametrize("architecture", [*FAST, "bloom"])
def test_scores_equal_one_pair_a_pass(tiny, architecture):
    name = tiny(architecture)
    lm = LocalLM(name, "float32")
    assert lm.describe()["path"] == ("fast" if architecture in FAST else "plain")
    assert len(load(name)[0].encode("".join(PAIRS[0]))) > 3 * WINDOW
    with threads(2):
        scores = lm.score(PAIRS)
    assert scores == plain_scores(name, PAIRS)


@pytest.mark.parametrize("architecture", ["llama", "gpt_neo"])
def test_scores_hold_across_small_passes_and_vocabulary_blocks(tiny, architecture, monkeypatch, passes):
    monkeypatch.setitem(scoring.PASS_TOKENS, "cpu", 70)
    monkeypatch.setitem(linear.VOCABULARY_BLOCK, "cpu", 96)
    name = tiny(architecture)
    assert LocalLM(name, "float32", device="cpu").score(PAIRS) == plain_scores(name, PAIRS)
    assert len(passes) > 5


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "gpt_neo"])
def test_a_token_that_straddles_query_and_target_belongs_to_the_target(tiny, architecture):
    name = tiny(architecture)
    assert len(load(name)[0].tokenize(" weather")) == 1
    pairs = [("call\n", "what is the wea", "ther in Paris"), ("call\n", "what is the", " weather in Paris")]
    straddling, whole = scores = LocalLM(name, "float32").score(pairs)
    assert scores == plain_scores(name, pairs)
    assert straddling == pytest.approx(whole, abs=1e-4)


@pytest.mark.parametrize("architecture", ["llama", "gpt_neo"])
def test_any_texts_score_as_their_joined_string_does(tiny, architecture):
    name = tiny(architecture)
    lm = LocalLM(name, "float32")
    pieces = st.sampled_from(["wake", " me", " wea", "ther", " ", "\t", "\n", "é", "电", "<s>", "<|endoftext|>"])
    text = st.lists(pieces, max_size=4).map("".join)

    @settings(max_examples=40, deadline=None, derandomize=True, database=None)
    @given(st.lists(st.tuples(text, text, text), max_size=8))
    def check(pairs):
        assert lm.score(pairs) == plain_scores(name, pairs)

    check()


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "bloom"])
def test_each_part_of_a_pair_may_be_empty(tiny, architecture):
    name = tiny(architecture)
    pairs = [(d, q, t) for d in ("", "call\n") for q in ("", "wake me") for t in ("", " up")]
    assert LocalLM(name, "float32").score(pairs) == plain_scores(name, pairs)


def test_each_distinct_prefix_is_read_once(tiny, passes):
    name = tiny("llama")
    LocalLM(name, "float32").score(PAIRS * 2)
    texts = [load(name)[0].encode("".join(pair)) for pair in PAIRS]
    assert sum(passes) == len({tuple(ids[:end]) for ids in texts for end in range(1, len(ids))})


@pytest.mark.parametrize("slots", [1, 2])
def test_out_of_memory_halves_the_batch_and_goes_on(tiny, slots, monkeypatch, caplog):
    forward = Network.forward

    def cramped(self, tokens, *rest):
        if len(tokens) > 150:
            raise torch.OutOfMemoryError
        return forward(self, tokens, *rest)

    monkeypatch.setattr(Network, "forward", cramped)
    name = tiny("llama")
    with threads(slots):
        scores = LocalLM(name, "float32").score(PAIRS)
    assert scores == plain_scores(name, PAIRS)
    assert "Out of memory" in caplog.text


@pytest.mark.parametrize("architecture", ["llama", "gpt_neo"])
def test_bfloat16_is_close_to_float32(tiny, architecture):
    name = tiny(architecture)
    expected = [plain_score(name, *pair) for pair in PAIRS]
    assert LocalLM(name, "bfloat16").score(PAIRS) == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("architecture", ["llama", "gpt_neo"])
def test_rounding_up_to_few_sizes_changes_no_score_or_answer(tiny, monkeypatch, architecture):
    lm, prompts = LocalLM(tiny(architecture), "float32", device="cpu"), [shown + query for shown, query, _ in PAIRS]
    scores, answers = lm.score(PAIRS), lm.generate(prompts, 4)
    sizes, project, rounded = set(), Network._project, Network._rounded
    monkeypatch.setattr(Network, "_project", lambda *given: sizes.add(len(given[2])) or project(*given))
    # The rows are rounded as for bfloat16, but multiplied in float32, where no near tie can flip.
    monkeypatch.setattr(Network, "_rounded", lambda self, rows: rounded(replace(self, dtype=torch.bfloat16), rows))
    assert lm.score(PAIRS) == pytest.approx(scores, rel=1e-5)
    assert lm.generate(prompts, 4) == answers
    assert {size % 8 for size in sizes} == {0}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M", "EleutherAI/gpt-neo-125m"])
def test_real_models_score_as_one_pair_a_pass(name):
    past_the_local_window = (PAIRS[0][0] * 14, *PAIRS[2][1:])
    assert len(load(name)[0].encode(past_the_local_window[0])) > 256
    pairs = [*PAIRS[:7], past_the_local_window, ("", "What is the wea", "ther like?")]
    assert LocalLM(name, "float32").score(pairs) == plain_scores(name, pairs)
