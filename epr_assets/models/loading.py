"""Loads configurations, tokenizers and weights from the Hugging Face Hub or a folder.

No code that comes with a model is ever run.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from epr_assets.errors import EprError

TOKENIZER_OPTIONS = {"mistral_format": False}
"""Where mistral-common is installed, transformers would otherwise choose its tokenizer, which gives no offsets."""

_CONTEXT_NAMES = ("max_position_embeddings", "max_seq_len", "max_target_positions")


def load_config(name: str, revision: str | None) -> Any:
    from transformers import AutoConfig

    with loading(name):
        return AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)


def load_tokenizer(name: str, revision: str | None) -> Any:
    """Return transformers' tokenizer for a model, which is sure to have a `backend_tokenizer`."""
    from transformers import AutoTokenizer

    with loading(name):
        tokenizer = AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False, **TOKENIZER_OPTIONS)
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise EprError(
            f"The tokenizer of {name!r} does not run on the tokenizers library. Choose a model with a tokenizer.json."
        )
    check_vocabulary(name, tokenizer)
    return tokenizer


def check_vocabulary(name: str, tokenizer: Any) -> None:
    """Refuse the tokenizer of special tokens alone that transformers makes up for a model without a vocabulary."""
    if len(tokenizer) <= len(tokenizer.get_added_vocab()) + 1:
        raise EprError(f"The model {name!r} has no tokenizer files. Save its tokenizer in the same folder.")


def load_model(architecture: Any, name: str, revision: str | None, **options: Any) -> Any:
    """Load a model as a class of transformers, and refuse it if that would leave weights at random values."""
    with loading(name), no_progress_bars():
        model, report = architecture.from_pretrained(
            name, revision=revision, trust_remote_code=False, output_loading_info=True, **options
        )
    # Many encoders are published without BERT's pooler, whose output is never read here.
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        head = model.get_output_embeddings()
        headless = head is not None and any(model.get_submodule(key.rpartition(".")[0]) is head for key in missing)
        raise EprError(
            f"The checkpoint {name!r} has no {'LM head' if headless else 'value for some weights'}: as a "
            f"{type(model).__name__} it lacks {missing[0]} ({len(missing)} missing in all), which would be random. "
            "Choose a checkpoint that was saved whole, and for this task."
        )
    return model


def read_model_json(name: str, revision: str | None, file: str) -> Any:
    """Return the content of one of a model's JSON files, or None if the model has no such file.

    Fingerprints call this, so it does not import transformers, and asks the Hub only what its cache cannot tell.
    """
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError

    with loading(name), suppress(OSError, EntryNotFoundError):
        known = str(Path(name, file)) if Path(name).is_dir() else try_to_load_from_cache(name, file, revision=revision)
        # The cache marks a file that is known not to exist by an object that is no path.
        if isinstance(path := known or hf_hub_download(name, file, revision=revision), str):
            return json.loads(Path(path).read_bytes())
    return None


def context_limit(config: Any) -> int | None:
    """Return the most tokens that a model reads, or None if it has no limit, as BLOOM and Mamba have none."""
    stated = (getattr(config.get_text_config(), name, None) for name in _CONTEXT_NAMES)
    return next((limit for limit in stated if limit and limit > 0), None)


def context_size(name: str, revision: str | None) -> int | None:
    """Return `context_limit` for a model's name, without loading its weights."""
    return context_limit(load_config(name, revision))


def is_causal(model: Any) -> bool:
    """Try whether a model's output at a token ignores the tokens after it, which no configuration reliably says."""
    import torch

    ids = torch.tensor([[5, 6, 7, 8], [5, 9, 10, 11]], device=model.device)
    with torch.no_grad():
        first, second = model(input_ids=ids, attention_mask=torch.ones_like(ids))[0][:, 0].float()
    rounding = max(1e-5, 2 * torch.finfo(model.dtype).eps)
    return not (first - second).norm() > rounding * first.norm()


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Turn a failure to load a model into a message. The libraries involved share no error class."""
    try:
        yield
    except (EprError, MemoryError):
        raise
    except Exception as error:
        if "trust_remote_code" in str(error):
            raise EprError(
                f"The model {name!r} needs custom code of its own, which is never run here. "
                "Choose a model whose architecture is built into transformers."
            ) from error
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise EprError(
            f"Cannot load the model {name!r}: {cause}\n"
            "Check the name and the network, set HF_TOKEN for a gated model, or give the path of a model's folder."
        ) from error


@contextmanager
def no_progress_bars() -> Iterator[None]:
    """Hide the bar that transformers draws for each model that it loads or saves, however quickly."""
    from transformers.utils import logging

    shown = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if shown:
            logging.enable_progress_bar()


def own_prefix(name: str, revision: str | None) -> str:
    """Return a model's default sentence-transformers prompt, or else its prompt for queries, or else nothing.

    One prefix serves both sides, because the pool's inputs are the same kind of text as a query.
    """
    config = read_model_json(name, revision, "config_sentence_transformers.json") or {}
    return (config.get("prompts") or {}).get(config.get("default_prompt_name") or "query") or ""
