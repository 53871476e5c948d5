import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.tiny_models import save_tiny_lm, tiny_tokenizer


@pytest.mark.slow
def test_transformers_reads_the_same_model_back_from_a_gguf_file(tmp_path):
    to_gguf = pytest.importorskip("benchmarks.to_gguf", exc_type=ModuleNotFoundError)
    folder = save_tiny_lm(tmp_path / "lm")
    tiny_tokenizer(adds_start=False).save_pretrained(folder)
    to_gguf.convert(folder, tmp_path / "lm.gguf", "f32")
    original = AutoModelForCausalLM.from_pretrained(folder)
    read_back = AutoModelForCausalLM.from_pretrained(tmp_path, gguf_file="lm.gguf")
    ids = torch.arange(2, 30)[None]
    torch.testing.assert_close(read_back(ids).logits, original(ids).logits)
