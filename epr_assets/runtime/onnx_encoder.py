"""Runs an exported encoder on ONNX Runtime, with neither torch nor transformers."""

import mmap
import os
import sys
import tempfile
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from epr_assets import files
from epr_assets.console import cpu_quota, quiet_onnx_runtime
from epr_assets.errors import EprError
from epr_assets.runtime.example import Example

ONNX_FILE = "onnx.json"
PoolText = Literal["input_text", "pair_text"]

_FILES = (ONNX_FILE, "tokenizer.json", "*.onnx", "*.onnx.data")
_ON_CPU = ["CPUExecutionProvider"]
_CHUNK_TOKENS = 768
_WINDOW = 8192


@dataclass(frozen=True)
class Description:
    """How texts are fed to an export's graphs. Each graph maps a matrix of token ids, with no padding, to vectors."""

    kind: str
    graphs: Sequence[str]
    """The first encodes queries, and the last the pool."""
    pool_text: PoolText
    prefix: str
    special_tokens_are_text: bool
    blank: str
    """Read in place of an empty text."""


class OnnxEncoder:
    def __init__(self, folder: Path) -> None:
        """The folder may be deleted afterwards. Its files are mapped, so only the parts that are read take memory."""
        if not is_onnx(folder):
            raise EprError(f"The encoder in {folder} runs on torch. Load it with epr_assets.PromptRetriever.")
        self._description = Description(**files.read_json(folder / ONNX_FILE))
        self.kind = self._description.kind
        self._files = {path.name: _mapped(path) for name in _FILES for path in folder.glob(name)}
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.encode_special_tokens = self._description.special_tokens_are_text
        self._sessions = {graph: _session(folder / graph) for graph in self._description.graphs[:1]}
        self._opening = threading.Lock()

    def embed_queries(self, queries: Sequence[Example]) -> NDArray[np.float32]:
        return self._embed(self._description.graphs[0], [query.input_text for query in queries])

    def embed_pool(self, examples: Sequence[Example]) -> NDArray[np.float32]:
        graph = self._description.graphs[-1]
        with self._opening:
            # Few applications add examples, so the second of two encoders is opened only when one does.
            if graph not in self._sessions:
                with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
                    self._write(Path(scratch), [name for name in self._files if name.startswith(graph)])
                    self._sessions[graph] = _session(Path(scratch, graph))
        texts = [getattr(example, self._description.pool_text) for example in examples]
        return np.concatenate([self._embed(graph, texts[at : at + _WINDOW]) for at in range(0, len(texts), _WINDOW)])

    def save(self, folder: Path) -> None:
        self._write(folder, self._files)

    def _write(self, folder: Path, names: Iterable[str]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            (folder / name).write_bytes(self._files[name])

    def _embed(self, graph: str, texts: Sequence[str]) -> NDArray[np.float32]:
        """Encode texts of one length together. A repeated text is encoded once, so that its copies tie exactly."""
        prefixed = [self._description.prefix + (text or self._description.blank) for text in texts]
        ids = [tuple(encoding.ids) or (0,) for encoding in self._tokenizer.encode_batch_fast(prefixed)]
        vectors: dict[tuple[int, ...], NDArray[np.float32]] = {}
        for length, group in groupby(sorted(dict.fromkeys(ids), key=len), len):
            alike, step = list(group), max(1, _CHUNK_TOKENS // length)
            for chunk in (alike[start : start + step] for start in range(0, len(alike), step)):
                (encoded,) = self._sessions[graph].run(None, {"ids": np.array(chunk, dtype=np.int64)})
                vectors.update(zip(chunk, encoded, strict=True))
        return np.stack([vectors[text] for text in ids])


def is_onnx(folder: Path) -> bool:
    return (folder / ONNX_FILE).exists()


def optimise(traced: Path, graph: Path) -> None:
    """Fuse a graph's operators once, in ways that suit any processor, so that no load has to."""
    runtime, options = _runtime()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = os.fspath(graph)
    # Weights in a file of their own are mapped, where those inside a graph are read whole and copied.
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", f"{graph.name}.data")
    runtime.InferenceSession(os.fspath(traced), options, providers=_ON_CPU)


def _session(graph: Path) -> Any:
    runtime, options = _runtime()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return runtime.InferenceSession(os.fspath(graph), options, providers=_ON_CPU)


def _runtime() -> tuple[Any, Any]:
    """Import ONNX Runtime, and return it with the options of a session."""
    quiet_onnx_runtime()
    import faiss
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # FAISS heeds OMP_NUM_THREADS and the cores that the process may use. ONNX Runtime alone would take every core.
    options.intra_op_num_threads = min(faiss.omp_get_max_threads(), cpu_quota() or sys.maxsize)
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # An arena would keep for good the memory that the longest input needed.
    options.enable_cpu_mem_arena = False
    options.log_severity_level = 4
    return onnxruntime, options


def _mapped(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
