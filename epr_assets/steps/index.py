"""The `faiss_index` asset of a method."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from epr_assets.pipeline.pipeline import Pipeline
from epr_assets.pipeline.step import Check, Step
from epr_assets.store.store import Summary

if TYPE_CHECKING:
    from epr_assets.serving.dense import Embedder


def index_step(
    method: str,
    needs: str,
    embedder: Callable[[Pipeline], "Embedder"],
    reads: Callable[[Pipeline], dict[str, object]] = lambda _: {},
) -> Step:
    key = f"{method}/faiss_index"

    def build(run: Pipeline, folder: Path) -> Summary:
        from epr_assets.serving.dense import DenseSearcher, read_index

        DenseSearcher.build(run.data.pool, embedder(run)).save_index(folder)
        index = read_index(folder)
        return Summary(values={"vectors": int(index.ntotal), "dimensions": int(index.d)})

    def size_gap(run: Pipeline) -> int:
        from epr_assets.serving.dense import read_index

        return abs(int(read_index(run.artifact(key).path).ntotal) - len(run.data.pool))

    return Step(
        key,
        "The encoded pool, searched by inner product.",
        build,
        needs=(needs,),
        reads=reads,
        method=method,
        uses_models=True,
        check=Check("index_covers_pool", "The index has one vector for each pool example.", size_gap),
    )
