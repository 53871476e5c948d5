"""These tests cover what `LocalLM` does around its passes: loading, limits, streaming and text."""

import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from epr_assets.errors import EprError
from epr_assets.lm.codec import Codec
from epr_assets.lm.local import lm as local
from epr_assets.lm.local.decoding import Decoder
from epr_assets.lm.local.lm import LocalLM
from epr_assets.lm.local.network import Network
from epr_assets.lm.local.slots import run_in_slots
from epr_assets.runtime.packing import Tokens
from tests.tiny_models import save_tiny_lm, threads


@pytest.fixture(scope="module")
def name(tmp_path_factory):
    return save_tiny_lm(tmp_path_factory.mktemp("lm"), context=32)


@pytest.fixture
def sentencepiece():
    """Make a codec whose tokenizer marks spaces as SentencePiece does, and wraps a text in start and end tokens."""
    tokenizer = Tokenizer(models.WordLevel({"<s>": 0, "</s>": 1, "▁a": 2, "▁b": 3, "?": 4}, unk_token="?"))
    tokenizer.add_special_tokens(["<s>", "</s>"])
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 1)])
    return Codec(Tokens(tokenizer), context=32, blank=0, ends=[1])


def test_loading_is_silent_and_describes_what_it_resolved_to(name, capfd):
    lm = LocalLM(name, "float32", device="cpu")
    assert lm.describe() == {"device": "cpu", "dtype": "float32", "path": "fast"}
    assert capfd.readouterr() == ("", "")


def test_an_architecture_without_a_fast_path_says_so(tmp_path, caplog):
    assert LocalLM(save_tiny_lm(tmp_path, "bloom")).describe()["path"] == "plain"
    assert "plain path" in caplog.text


def test_a_model_that_cannot_be_loaded_is_the_users_to_mend(tmp_path):
    save_tiny_lm(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"cut off")
    with pytest.raises(EprError, match="Cannot load the model"):
        LocalLM(str(tmp_path))


def test_an_input_longer_than_the_context_names_cause_and_remedy(name):
    lm = LocalLM(name)
    assert lm.score([("", " me" * 30, " me")])[0] < 0
    with pytest.raises(EprError, match=r"33 tokens is too long.*holds 32.*Shorten"):
        lm.score([("", " me" * 30, " me me")])
    with pytest.raises(EprError, match="too long"):
        lm.generate([" me" * 32])


def test_chat_messages_need_a_chat_template(name):
    with pytest.raises(EprError, match="no chat template"):
        LocalLM(name).generate([[{"role": "user", "content": "call"}]])


def test_repeated_prompts_are_answered_once(name, monkeypatch):
    read, decode = [], Decoder.__call__
    monkeypatch.setattr(Decoder, "__call__", lambda *given: read.extend(given[1]) or decode(*given))
    first, _, again = LocalLM(name).generate(["call", "", "call"], 4)
    assert first == again
    assert read == ["call", ""]


def test_scores_stream_a_window_of_distinct_pairs_at_a_time(name, monkeypatch):
    lm = LocalLM(name, "float32")
    pairs = [(f"{number % 3}\n", f"{number % 5}\t", "up") for number in range(30)]
    expected = [lm.score([pair])[0] for pair in pairs]
    windows, tokenize = [], Codec.pairs
    monkeypatch.setattr(local, "WINDOW", 5)
    monkeypatch.setattr(Codec, "pairs", lambda self, window: windows.append(window) or tokenize(self, window))
    next(lm.iter_scores(pairs))
    assert windows == [[("0\n", f"{query}\t", "up") for query in range(5)]]
    assert lm.score(pairs) == pytest.approx(expected, abs=1e-4)


def test_running_out_of_memory_on_one_text_is_an_error_with_a_remedy(name, monkeypatch):
    def exhausted(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Network, "forward", exhausted)
    lm = LocalLM(name)
    with pytest.raises(EprError, match="smaller LM"):
        lm.score([("", "call", " me"), ("", "wake", " me")])
    with pytest.raises(EprError, match="smaller LM"):
        lm.generate(["call", "wake", "play"])


def test_slots_share_the_cores_and_give_them_back():
    with threads(4):
        batches = [[], [], [], [], [3], [2], [1]]
        results = sorted(run_in_slots(batches.pop, lambda _: torch.get_num_threads(), slots=2))
        assert results == [([1], 2), ([2], 2), ([3], 2)]
        assert torch.get_num_threads() == 4


def test_a_text_has_one_start_token_and_no_end_token(sentencepiece):
    assert sentencepiece.pairs([("a", " a", " b")]) == [([0, 2, 2, 3], 3)]
    assert sentencepiece.prompt("<s> b") == [0, 4, 3]


def test_an_answer_keeps_its_leading_space(sentencepiece):
    assert sentencepiece.finished([3, 2], room=8, stop="\n") is None
    assert sentencepiece.finished([3, 2, 1, 3], room=8, stop="\n") == " b a"
