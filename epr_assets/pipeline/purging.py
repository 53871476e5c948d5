"""`epr clean --purge` finds the artifacts and the model versions that hold rows which have left a user's files."""

from dataclasses import dataclass, replace
from pathlib import Path

from epr_assets.errors import EprError
from epr_assets.pipeline.pipeline import Pipeline
from epr_assets.reads.data import TRAINING_DATA
from epr_assets.runtime.example import Example, read_examples
from epr_assets.store import Artifact

_ROW_HASHES = ("pool", "holdout", "evaluation_set")


@dataclass(frozen=True)
class Purge:
    folders: list[Path]
    versions: list[int]


def find_purge(pipeline: Pipeline) -> Purge:
    """Whatever cannot be shown to be free of removed rows counts as holding some."""
    data, entry = pipeline.resolver[TRAINING_DATA], pipeline.project.entries[pipeline.dataset]
    in_files = {*data.whole_file, *data.read("dev").examples, *(data.read("test").examples if entry.test else [])}

    def are_in_files(rows: list[Example]) -> bool:
        return all(replace(row, occurrence=0) in in_files for row in rows)

    store, registry = pipeline.store, pipeline.registry
    roots = [found for key in ("examples", "evaluation_set") for found in store.stored(pipeline.dataset, key)]
    clean: set[str] = set()
    for root in filter(Artifact.is_whole, roots):
        if all(are_in_files(read_examples(path)) for path in root.path.glob("*.parquet")):
            clean |= row_hashes(root)
    kept = {found.path for found in store.stored(pipeline.dataset) if row_hashes(found) <= clean}
    every = registry.versions() if pipeline.resources.mlflow.exists else []
    versions = [one for one in every if not (registry.is_whole(one) and are_in_files(registry.rows(one)))]
    if registry.champion() in versions:
        raise EprError(
            f"The champion of {pipeline.dataset} still serves rows that have left the file. "
            f"Run `epr run {pipeline.dataset}` first, which takes them out. After a rollback, move the alias "
            "to a newer version instead."
        )
    return Purge(sorted(set(store.folders(pipeline.dataset)) - kept), versions)


def row_hashes(artifact: Artifact) -> set[str]:
    """Give the hashes of the lists of examples that an artifact was made from."""
    read = artifact.manifest.upstream | artifact.manifest.reads
    return {read[name] for name in _ROW_HASHES if name in read}
