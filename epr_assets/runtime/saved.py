"""A retriever is saved as a folder, which holds all that it needs and the checksums of its files."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from epr_assets import files
from epr_assets.errors import EprError
from epr_assets.runtime.example import Example, read_examples
from epr_assets.runtime.packing import Packer, Tokens
from epr_assets.runtime.searcher import Searcher
from epr_assets.runtime.template import Template

if TYPE_CHECKING:
    from epr_assets.runtime.dense import Embedder

ReadEncoder = Callable[[Path], "Embedder"]

MANIFEST = "retriever.json"
ENCODERS = "encoders"
_POOL, _POOL_OF_FORMAT_1 = "pool.json", "pool.parquet"
_ENTRIES = {MANIFEST, _POOL, _POOL_OF_FORMAT_1, "tokenizer.json", "index.faiss", ENCODERS}
_COLUMNS = ("input", "output", "context", "occurrence", "scope")
_LIMITS = ("context_tokens", "answer_tokens", "max_examples", "chat", "suggested_min_score", "selection")


def write_retriever(folder: Path, searcher: Searcher, packer: Packer, version: int | None = None) -> None:
    if folder.exists():
        names = {entry.name for entry in folder.iterdir()} if folder.is_dir() else {folder.name}
        if names and not (MANIFEST in names and names <= _ENTRIES):
            raise EprError(f"{folder} holds something other than a retriever. Save to a new or empty folder.")
    with files.replacing(folder.resolve()) as draft:
        draft.mkdir()
        files.write_json(draft / _POOL, {name: [getattr(one, name) for one in searcher.pool] for name in _COLUMNS})
        packer.tokens.save(draft / "tokenizer.json")
        manifest = {
            "searcher": {"kind": searcher.kind} | searcher.save(draft),
            "template": packer.template.as_json(),
            "limits": {name: getattr(packer, name) for name in _LIMITS},
            "version": version,
        }
        files.write_json(draft / MANIFEST, manifest | {"checksums": files.checksums(draft)})


def is_whole(folder: Path) -> bool:
    try:
        return not files.first_damaged(folder, files.read_json(folder / MANIFEST)["checksums"])
    except (OSError, ValueError):
        return False


def read_retriever(folder: Path, read_encoder: ReadEncoder) -> tuple[Searcher, Packer]:
    try:
        manifest = files.read_json(folder / MANIFEST)
    except (OSError, ValueError) as error:
        raise EprError(
            f"{folder} holds no readable {MANIFEST}. Give a folder written by save(), or models:/epr-NAME@champion."
        ) from error
    if damaged := files.first_damaged(folder, manifest["checksums"]):
        raise EprError(f"{damaged} is missing or damaged. Copy or save the retriever again.")
    packer = Packer(Template(**manifest["template"]), Tokens.from_file(folder / "tokenizer.json"), **manifest["limits"])
    return _read_searcher(folder, read_pool(folder), manifest["searcher"], read_encoder), packer


def read_pool(folder: Path) -> list[Example]:
    if not (folder / _POOL).exists():
        return read_examples(folder / _POOL_OF_FORMAT_1)
    columns = files.read_json(folder / _POOL)
    return list(map(Example, *(columns[name] for name in _COLUMNS)))


def read_version(folder: Path) -> int | None:
    """Give the version in the registry that a saved retriever came from, if it came from there."""
    version: int | None = files.read_json(folder / MANIFEST).get("version")
    return version


def _read_searcher(
    folder: Path, pool: list[Example], description: dict[str, Any], read_encoder: ReadEncoder
) -> Searcher:
    # A BM25 retriever loads without FAISS.
    if description["kind"] == "bm25":
        from epr_assets.runtime.bm25 import LexicalSearcher

        return LexicalSearcher(pool, description["lowercase"], description.get("positive_weights", False))
    from epr_assets.runtime.dense import DenseSearcher, read_index

    return DenseSearcher(pool, read_encoder(folder / ENCODERS), read_index(folder))
