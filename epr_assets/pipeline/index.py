"""`faiss_index` encodes the pool, with a trained encoder or with a sentence encoder as it comes.

Beside the index it keeps the encoder as that is served, so that evaluation runs what an application will run.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from epr_assets.methods.method import Method, SearchRanker
from epr_assets.models.hardware import pick_device, pick_dtype, products_in
from epr_assets.pipeline.encoders import Encoders
from epr_assets.pipeline.examples import Examples
from epr_assets.pipeline.step import Step, StepContext, step
from epr_assets.reads.models import SENTENCE_ENCODER
from epr_assets.runtime.example import Example
from epr_assets.runtime.onnx_encoder import is_onnx
from epr_assets.runtime.saved import ENCODERS
from epr_assets.runtime.searcher import Searcher
from epr_assets.store import Artifact, Summary, Values
from epr_assets.training.encoders.on_torch import OnTorch, read_encoder

if TYPE_CHECKING:
    from epr_assets.training.encoders.to_onnx import Exportable


class FaissIndex(Artifact):
    key = "{method}/faiss_index"

    def searcher(self, pool: Sequence[Example]) -> Searcher:
        from epr_assets.runtime.dense import DenseSearcher

        return DenseSearcher.load(pool, self.path, read_encoder)


@step(FaissIndex, needs=[Examples, Encoders], uses_models=True)
def trained_index(ctx: StepContext, folder: Path, examples: Examples, encoders: Encoders) -> Summary:
    """The trained encoder turns each pool example into a vector, in an index that is searched by inner product."""
    searcher = _plain_searcher(examples.pool, encoders.load(ctx.settings.training.device))
    return Summary(values=_write_index(folder, searcher))


@step(FaissIndex, needs=[Examples, Encoders], reads=["training.dtype", "retrieval.parts_weight"], uses_models=True)
def weighted_index(ctx: StepContext, folder: Path, examples: Examples, encoders: Encoders) -> Summary:
    """Each pool input becomes a vector of its meaning, and of the parts and the class that its output likely has."""
    from epr_assets.training.classes import build_searcher
    from epr_assets.training.encoders.dual_encoder import SharedEncoder

    device = pick_device(ctx.settings.training.device)
    model = SharedEncoder.load(encoders.path).to(device)
    model.set_parts_weight(ctx.settings.retrieval.parts_weight)
    with products_in(pick_dtype(ctx.settings.training.dtype, device), device):
        vectors = model.embed_pool(examples.pool)
    searcher, suspects = build_searcher(examples.pool, OnTorch(model), vectors)
    return Summary(values=_write_index(folder, searcher) | {"suspects_set_aside": suspects})


@step(FaissIndex, needs=[Examples], reads=[SENTENCE_ENCODER], uses_models=True)
def pretrained_index(ctx: StepContext, folder: Path, examples: Examples) -> Summary:
    """A sentence encoder turns each pool input into a vector, in an index that is searched by cosine."""
    pinned = ctx[SENTENCE_ENCODER]
    searcher = _plain_searcher(examples.pool, pinned.load_untrained(ctx.settings.training.device))
    return Summary(values=_write_index(folder, searcher) | {"encoder": pinned.description})


def retrieving(one: Step, method: Method) -> Step:
    """Return a step that retrieves by a method. It reads what the method's ranker reads, or else needs its index."""
    if ranker := method.ranker:
        return replace(one, version=one.version + ranker.version).of(method, reads=ranker.reads)
    return one.of(method, needs=[FaissIndex])


def searcher_of(ctx: StepContext, pool: Sequence[Example]) -> Searcher:
    """Return the searcher of a step that `retrieving` made."""
    if isinstance(ranker := ctx.method.ranker, SearchRanker):
        return ranker.searcher(ctx, pool)
    return ctx.artifact(FaissIndex).searcher(pool)


def _plain_searcher(pool: Sequence[Example], encoder: "Exportable") -> Searcher:
    from epr_assets.runtime.dense import DenseSearcher

    return DenseSearcher.build(pool, OnTorch(encoder))


def _write_index(folder: Path, searcher: Searcher) -> Values:
    from epr_assets.runtime.dense import read_index

    searcher.save(folder)
    index, runtime = read_index(folder), "ONNX Runtime" if is_onnx(folder / ENCODERS) else "torch"
    return {"vectors": int(index.ntotal), "dimensions": int(index.d), "served_by": runtime}
