"""`python -m benchmarks.to_gguf MODEL FILE` writes a checkpoint for llama.cpp, so that both sides run the same weights.

It knows the Llama architecture, and a byte-level tokenizer that splits text as SmolLM2's does.
"""

import json
from pathlib import Path
from typing import Any

import click
import gguf
import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

PRECISIONS = {
    "f32": (gguf.GGMLQuantizationType.F32, gguf.LlamaFileType.ALL_F32),
    "f16": (gguf.GGMLQuantizationType.F16, gguf.LlamaFileType.MOSTLY_F16),
    "q8": (gguf.GGMLQuantizationType.Q8_0, gguf.LlamaFileType.MOSTLY_Q8_0),
}


def convert(name: str, path: Path, precision: str = "f16") -> None:
    model, tokenizer = AutoModelForCausalLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    config, (matrix_type, file_type) = model.config, PRECISIONS[precision]
    if config.model_type != "llama" or config.rope_parameters["rope_type"] != "default":
        raise click.ClickException(f"{name} is not a Llama model with unscaled rotary positions.")
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_name(name)
    writer.add_file_type(file_type)
    _add_shape(writer, config)
    _add_tokenizer(writer, tokenizer)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    # Tied output weights are left out by `named_parameters`, and llama.cpp then reuses the embeddings too.
    for key, parameter in model.named_parameters():
        weights = parameter.detach().to(torch.float32).numpy()
        if ".q_proj." in key or ".k_proj." in key:
            weights = _interleaved(weights, config.head_dim)
        kind = matrix_type if weights.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(names.get_name(key, (".weight", ".bias")), gguf.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _interleaved(rows: np.ndarray, head_size: int) -> np.ndarray:
    """Transformers rotates a head's row i with row i + head_size / 2. llama.cpp rotates rows that are neighbours."""
    return rows[np.arange(len(rows)).reshape(-1, 2, head_size // 2).transpose(0, 2, 1).ravel()]


def _add_shape(writer: gguf.GGUFWriter, config: Any) -> None:
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(config.head_dim)
    writer.add_value_length(config.head_dim)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)


def _add_tokenizer(writer: gguf.GGUFWriter, tokenizer: Any) -> None:
    spec = json.loads(tokenizer.backend_tokenizer.to_str())
    if spec["model"]["type"] != "BPE" or spec["pre_tokenizer"] is None or tokenizer("")["input_ids"]:
        raise click.ClickException("Only a byte-level BPE tokenizer that adds no start token can be written.")
    special = {token["id"] for token in spec["added_tokens"] if token["special"]}
    ids = range(len(tokenizer))
    writer.add_tokenizer_model("gpt2")
    # llama.cpp knows its ways of splitting text by name.
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(ids)))
    writer.add_token_types([gguf.TokenType.CONTROL if at in special else gguf.TokenType.NORMAL for at in ids])
    writer.add_token_merges([" ".join(pair) for pair in spec["model"]["merges"]])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    if tokenizer.chat_template:
        writer.add_chat_template(tokenizer.chat_template)


@click.command()
@click.argument("model")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--precision", type=click.Choice(list(PRECISIONS)), default="f16")
def main(model: str, file: Path, precision: str) -> None:
    """Write MODEL, a Hub name or a folder, as the GGUF file FILE."""
    convert(model, file, precision)


if __name__ == "__main__":
    main()
