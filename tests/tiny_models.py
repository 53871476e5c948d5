"""These causal LMs have random weights, are built on the spot and run in milliseconds."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

START, END = "<s>", "<|endoftext|>"
WINDOW = 8

_CORPUS = [
    "wake me up at six tomorrow\t[IN:CREATE_ALARM [SL:DATE_TIME at six tomorrow ] ]\n",
    "what is the weather in Paris\t[IN:GET_WEATHER [SL:LOCATION Paris ] ]\n",
    "call my mother and remind me to play some music\t[IN:CREATE_CALL [SL:CONTACT my mother ] ]\n",
]

_LLAMA = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
_SHAPES: dict[str, dict[str, Any]] = {
    "llama": _LLAMA,
    "mistral": {**_LLAMA, "sliding_window": WINDOW},
    "qwen2": {**_LLAMA, "use_sliding_window": True, "sliding_window": WINDOW, "max_window_layers": 1},
    "qwen3": {**_LLAMA, "head_dim": 16},
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4},
    "gpt_neo": {
        "hidden_size": 32,
        "num_layers": 2,
        "num_heads": 4,
        "attention_types": [[["global", "local"], 1]],
        "window_size": WINDOW,
    },
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 4},
    "mpt": {"d_model": 32, "n_layers": 2, "n_heads": 4, "max_seq_len": 16},
}


def save_tiny_lm(folder: Path, architecture: str = "llama", context: int = 512, seed: int = 0) -> str:
    """Save a model with its tokenizer, and return the name that loads it. Only Llama's tokenizer adds a start token."""
    tokenizer = tiny_tokenizer(adds_start=architecture == "llama")
    config = AutoConfig.for_model(
        architecture,
        vocab_size=len(tokenizer),
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        # At the usual 0.02, scores hardly depend on the context, and a wrong attention mask would pass.
        initializer_range=0.2,
        **_SHAPES[architecture],
        **({} if architecture == "mpt" else {"max_position_embeddings": context}),
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def needing_custom_code(name: str, folder: Path) -> str:
    """Copy a model, and have the copy ask for classes of its own, in a file that fails if it is run."""
    shutil.copytree(name, folder, dirs_exist_ok=True)
    (folder / "own.py").write_text("raise SystemExit('The custom code was run.')")
    classes = {"AutoConfig": "own.Config", "AutoModel": "own.Model", "AutoModelForCausalLM": "own.Model"}
    changes = {
        "config.json": {"model_type": "own", "auto_map": classes},
        "tokenizer_config.json": {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": ["own.Own", None]}},
    }
    for file, change in changes.items():
        (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | change))
    return str(folder)


@cache
def load(name: str) -> tuple[Any, Any]:
    """Return the tokenizer and the model, as transformers itself runs them."""
    return AutoTokenizer.from_pretrained(name), AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


def tiny_tokenizer(adds_start: bool) -> PreTrainedTokenizerFast:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=400,
        special_tokens=[END, START],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(_CORPUS, trainer)
    if adds_start:
        special = [(START, tokenizer.token_to_id(START))]
        tokenizer.post_processor = processors.TemplateProcessing(single=f"{START} $A", special_tokens=special)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token=START, eos_token=END)


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Set torch's threads for a while. Tiny products are fastest on one, by far so on a busy machine."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
