"""The decoder must agree with greedy decoding by one whole forward pass a token."""

import itertools
from functools import cache

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import GenerationConfig

from epr_assets.lm.local import decoding, linear
from epr_assets.lm.local.decoding import Drafter
from epr_assets.lm.local.lm import LocalLM
from epr_assets.lm.local.network import Network
from tests.tiny_models import load, save_tiny_lm, threads

PROMPTS = [
    "wake me up at six\t[IN:CREATE_ALARM [SL:DATE_TIME at six ] ]\nwake me up tomorrow\t",
    "what is the weather in Paris\t[IN:GET_WEATHER [SL:LOCATION Paris ] ]\n" * 3 + "what is the weather\t",
    "call my mother\t[IN:CREATE_CALL [SL:CONTACT my mother ] ]\ncall me\t",
    "play some music play some music play",
    "call",
]


@cache
@torch.inference_mode()
def greedy_tokens(name, prompt, count):
    tokenizer, model = load(name)
    ids, answer = tokenizer.encode(prompt), []
    while len(answer) < count:
        token = int(model(torch.tensor([ids + answer])).logits[0, -1].argmax())
        if token == tokenizer.eos_token_id:
            break
        answer.append(token)
    return answer


def greedy(name, prompts, count, stop="\n"):
    return [load(name)[0].decode(greedy_tokens(name, prompt, count)).split(stop)[0] for prompt in prompts]


@pytest.mark.parametrize("architecture", ["llama", "mistral", "qwen2", "qwen3", "gpt2", "gpt_neo"])
def test_answers_equal_greedy_decoding_with_draft_tokens_both_right_and_wrong(tiny, architecture, monkeypatch):
    verdicts, learn = [], Drafter.learn

    def watching(self, draft, accepted):
        verdicts.append((accepted, len(draft) - accepted))
        learn(self, draft, accepted)

    monkeypatch.setattr(Drafter, "learn", watching)
    monkeypatch.setitem(linear.VOCABULARY_BLOCK, "cpu", 96)
    name = tiny(architecture)
    with threads(2):
        answers = LocalLM(name, "float32").generate(PROMPTS, 40)
    assert answers == greedy(name, PROMPTS, 40)
    assert any(right for right, _ in verdicts)
    assert any(wrong for _, wrong in verdicts)


def test_the_plain_path_is_greedy_whatever_the_model_ships_with(tmp_path):
    name = save_tiny_lm(tmp_path, "bloom")
    GenerationConfig(do_sample=True, repetition_penalty=5.0).save_pretrained(name)
    assert LocalLM(name, "float32").generate(PROMPTS, 12) == greedy(name, PROMPTS, 12)


@pytest.mark.parametrize("limit", ["MOST_ROWS", "CPU_CACHE_BYTES"])
def test_prompts_that_wait_for_room_get_the_same_answers(tiny, monkeypatch, limit):
    monkeypatch.setattr(decoding, limit, 2)
    name = tiny("llama")
    assert LocalLM(name, "float32").generate(PROMPTS, 40) == greedy(name, PROMPTS, 40)


def test_any_prompts_are_answered_greedily(tiny):
    name = tiny("gpt_neo")
    lm = LocalLM(name, "float32")
    text = st.lists(st.sampled_from(["wake", " me", "TIME", " ", "\n", "é"]), min_size=1, max_size=12).map("".join)

    @settings(max_examples=20, deadline=None, derandomize=True, database=None)
    @given(st.lists(text, max_size=4), st.integers(0, 12))
    def check(prompts, count):
        assert lm.generate(prompts, count) == greedy(name, prompts, count)

    check()


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_a_stop_string_may_begin_and_end_inside_tokens(tiny, architecture):
    name = tiny(architecture)
    lm = LocalLM(name, "float32")
    [whole] = greedy(name, PROMPTS[:1], 16, stop="never")
    for start in range(0, len(whole) - 3, 2):
        stop = whole[start : start + 3]
        if "\N{REPLACEMENT CHARACTER}" not in stop:
            assert lm.generate(PROMPTS[:1], 16, stop) == [whole.split(stop)[0]]
    assert lm.generate(PROMPTS[:1], 16, stop="") == [whole]


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_an_end_token_ends_the_answer(tmp_path, architecture):
    name = save_tiny_lm(tmp_path, architecture)
    tokens = greedy_tokens(name, PROMPTS[0], 12)
    GenerationConfig(eos_token_id=[0, tokens[6]]).save_pretrained(name)
    expected = load(name)[0].decode(tokens[: tokens.index(tokens[6])])
    assert LocalLM(name, "float32").generate(PROMPTS[:1], 12, stop="") == [expected]


def test_an_answer_ends_where_the_context_does(tmp_path):
    name = save_tiny_lm(tmp_path, "gpt2", context=16)
    prompts = [" me" * 10, " me" * 16]
    assert LocalLM(name, "float32").generate(prompts, 100) == [*greedy(name, prompts[:1], 6), ""]


@pytest.mark.parametrize("slots", [1, 2])
def test_out_of_memory_in_mid_answer_halves_the_batch_and_goes_on(tiny, slots, monkeypatch, caplog):
    calls, forward = itertools.count(1), Network.forward

    def cramped(*arguments):
        hidden = forward(*arguments)
        if next(calls) == 5:
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory")
        return hidden

    monkeypatch.setattr(Network, "forward", cramped)
    prompts = [prompt + ending for prompt in PROMPTS for ending in ("", " me", " up")]
    name = tiny("llama")
    with threads(slots):
        answers = LocalLM(name, "float32").generate(prompts, 12)
    assert answers == greedy(name, prompts, 12)
    assert "Out of memory" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M", "EleutherAI/gpt-neo-125m"])
def test_real_models_answer_greedily(name):
    assert LocalLM(name, "float32").generate(PROMPTS, 16) == greedy(name, PROMPTS, 16)
