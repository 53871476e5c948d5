"""A published checkpoint becomes an encoder here, with the pooling and the prefix that it was trained with."""

from typing import Any

import torch
from transformers import MODEL_FOR_TEXT_ENCODING_MAPPING, AutoModel, AutoModelForTextEncoding, BertModel

from epr_assets.models.loading import load_config, load_model, read_model_json
from epr_assets.training.encoders.encoder import Pooling

# sentence-transformers stores a pooling's name, and its older releases stored one of these flags.
_POOLING_FLAGS: dict[Pooling, str] = {
    "cls": "pooling_mode_cls_token",
    "mean": "pooling_mode_mean_tokens",
    "max": "pooling_mode_max_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}


def load_encoder(name: str, revision: str | None = None) -> Any:
    """Load the part of a checkpoint that gives a vector for each token: T5 without its decoder, or the BERT in DPR."""
    config = load_config(name, revision)
    if config.model_type == "dpr":
        bert = load_model(BertModel, name, revision, dtype=torch.float32, key_mapping={r"^\w+\.bert_model\.": ""})
        bert.config.model_type = "bert"
        return bert
    architecture = AutoModelForTextEncoding if type(config) in MODEL_FOR_TEXT_ENCODING_MAPPING else AutoModel
    return load_model(architecture, name, revision, dtype=torch.float32)


def own_pooling(name: str, revision: str | None) -> Pooling:
    """Return the pooling in a model's sentence-transformers files, or the mean if they name none that we have."""
    modules = read_model_json(name, revision, "modules.json") or []
    folder = next((module["path"] for module in modules if module["type"].endswith(".Pooling")), None)
    config = (folder and read_model_json(name, revision, f"{folder}/config.json")) or {}
    named = (mode for mode, flag in _POOLING_FLAGS.items() if config.get("pooling_mode") == mode or config.get(flag))
    return next(named, "mean")
