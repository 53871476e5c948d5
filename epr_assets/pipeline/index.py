"""`faiss_index` encodes the pool, with a trained encoder or with a sentence encoder as it comes.

Beside the index it keeps the encoder as that is served, so that evaluation runs what an application will run.
"""

from collections.abc import Sequence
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
from epr_assets.store import Artifact, Summary
from epr_assets.training.encoders.on_torch import OnTorch, read_encoder

if TYPE_CHECKING:
    from epr_assets.runtime.dense import Vectors
    from epr_assets.training.encoders.to_onnx import Exportable


class FaissIndex(Artifact):
    key = "{method}/faiss_index"

    def searcher(self, pool: Sequence[Example]) -> Searcher:
        from epr_assets.runtime.dense import DenseSearcher, read_index

        return DenseSearcher(pool, read_encoder(self.path / ENCODERS), read_index(self.path))


@step(FaissIndex, needs=[Examples, Encoders], uses_models=True)
def trained_index(ctx: StepContext, folder: Path, examples: Examples, encoders: Encoders) -> Summary:
    """The trained encoder turns each pool example into a vector, in an index that is searched by inner product."""
    return _write_index(folder, examples.pool, encoders.load(ctx.settings.training.device))


@step(
    FaissIndex,
    needs=[Examples, Encoders],
    reads=["training.dtype", "retrieval.parts_weight", "retrieval.words_weight"],
    uses_models=True,
)
def weighted_index(ctx: StepContext, folder: Path, examples: Examples, encoders: Encoders) -> Summary:
    """Each pool input becomes a vector of its meaning, likely parts and words, with weights chosen on the holdout."""
    from epr_assets.training.encoders.dual_encoder import SharedEncoder
    from epr_assets.training.encoders.sections import join, split
    from epr_assets.training.holdout import choose_weights

    device, size = pick_device(ctx.settings.training.device), len(examples.pool)
    model = SharedEncoder.load(encoders.path).to(device)
    model.weigh([1, 1, 1])
    with products_in(pick_dtype(ctx.settings.training.dtype, device), device):
        sections = split(model.embed_pool(examples.all))
    pool, holdout = [section[:size] for section in sections], [section[size:] for section in sections]
    weights = choose_weights(examples.pool, pool, examples.holdout, holdout, ctx.settings.retrieval)
    model.weigh(weights)
    written = _write_index(folder, examples.pool, model, join(pool, weights))
    return Summary(values=written.values | {"parts_weight": weights[1], "words_weight": weights[2]})


@step(FaissIndex, needs=[Examples], reads=[SENTENCE_ENCODER], uses_models=True)
def pretrained_index(ctx: StepContext, folder: Path, examples: Examples) -> Summary:
    """A sentence encoder turns each pool input into a vector, in an index that is searched by cosine."""
    return _write_index(folder, examples.pool, ctx[SENTENCE_ENCODER].load_untrained(ctx.settings.training.device))


def retrieving(one: Step, method: Method) -> Step:
    """Return a step that retrieves by a method. It reads what the method's ranker reads, or else needs its index."""
    return one.of(method, reads=method.ranker.reads) if method.ranker else one.of(method, needs=[FaissIndex])


def searcher_of(ctx: StepContext, pool: Sequence[Example]) -> Searcher:
    """Return the searcher of a step that `retrieving` made."""
    if isinstance(ranker := ctx.method.ranker, SearchRanker):
        return ranker.searcher(ctx, pool)
    return ctx.artifact(FaissIndex).searcher(pool)


def _write_index(
    folder: Path, pool: Sequence[Example], encoder: "Exportable", vectors: "Vectors | None" = None
) -> Summary:
    from epr_assets.runtime.dense import DenseSearcher, read_index

    DenseSearcher.build(pool, OnTorch(encoder), vectors).save(folder)
    index = read_index(folder)
    runtime = "ONNX Runtime" if is_onnx(folder / ENCODERS) else "torch"
    return Summary(values={"vectors": int(index.ntotal), "dimensions": int(index.d), "served_by": runtime})
