"""Exports a torch encoder to ONNX, and checks that both give the same vectors."""

import warnings
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import nn

from epr_assets import files
from epr_assets.runtime.dense import Embedder
from epr_assets.runtime.example import Example
from epr_assets.runtime.onnx_encoder import ONNX_FILE, Description, OnnxEncoder, optimise

_OPSET = 17
_TOLERANCE = 1e-3
"""Rounding moves a vector by about a millionth of its length, and a wrong graph or tokenizer by a tenth or more."""

_PROBE = [
    Example(""),
    Example("a", "b"),
    Example("play music", "play()"),
    Example("music play", "play()"),
    Example("  Wake ME at 6:30, s'il vous plaît! ", "alarm(6, 30)", "明天\n早上"),
    Example("[SEP] </s> <|endoftext|>", "[CLS]"),
    Example(" ".join(f"word {number}" for number in range(200)), "long"),
]


class Exportable(Embedder, Protocol):
    def parts(self) -> tuple[Description, Tokenizer, list[nn.Module]]:
        """Return a description, a tokenizer, and a network for each of the description's graphs."""


def export(encoder: Exportable, folder: Path) -> None:
    """Write what `OnnxEncoder` reads, and raise an error unless it gives the vectors that the encoder gives."""
    description, tokenizer, networks = encoder.parts()
    folder.mkdir(parents=True, exist_ok=True)
    for graph, network in zip(description.graphs, networks, strict=True):
        _write_graph(network, folder / graph)
    unpadded = Tokenizer.from_str(tokenizer.to_str())
    unpadded.no_padding()
    (folder / "tokenizer.json").write_text(unpadded.to_str(), encoding="utf-8")
    files.write_json(folder / ONNX_FILE, asdict(description))

    exported = OnnxEncoder(folder)
    for side in ("embed_queries", "embed_pool"):
        # One at a time, as queries are served: padding changes the vectors of a model that pads on the left.
        expected = np.concatenate([getattr(encoder, side)([example]) for example in _PROBE])
        gaps = np.linalg.norm(getattr(exported, side)(_PROBE) - expected, axis=1)
        if not (gaps <= _TOLERANCE * np.linalg.norm(expected, axis=1)).all():
            raise ValueError(f"its export gives other vectors than torch does, by up to {gaps.max():.2g}")


def _write_graph(network: nn.Module, path: Path) -> None:
    with TemporaryDirectory() as scratch, warnings.catch_warnings(), torch.no_grad():
        # The tracer warns of every branch on a shape. The probe shows whether one of them matters.
        warnings.simplefilter("ignore")
        traced = Path(scratch, "traced.onnx")
        torch.onnx.export(
            network.cpu().eval(),
            (torch.arange(5, 19).reshape(2, 7),),
            str(traced),
            input_names=["ids"],
            output_names=["vectors"],
            dynamic_axes={"ids": {0: "texts", 1: "tokens"}, "vectors": {0: "texts"}},
            opset_version=_OPSET,
            # Tracing takes a fraction of the time that torch.export takes.
            dynamo=False,
        )
        optimise(traced, path)
