"""A retriever is saved as a folder, which holds all that it needs and the checksums of its files."""

from collections.abc import Callable
from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from epr_assets import files
from epr_assets.errors import EprError
from epr_assets.runtime.example import COLUMNS, Example
from epr_assets.runtime.packing import Packer, Tokens
from epr_assets.runtime.searcher import Searcher
from epr_assets.runtime.template import Template
from epr_assets.runtime.vote import Certificate

if TYPE_CHECKING:
    from epr_assets.runtime.dense import Embedder

ReadEncoder = Callable[[Path], "Embedder"]

MANIFEST = "retriever.json"
ENCODERS = "encoders"
_POOL = "pool.json"
_LIMITS = [field.name for field in fields(Packer) if field.name not in ("template", "tokens", "certificate")]


def write_retriever(folder: Path, searcher: Searcher, packer: Packer, version: int | None = None) -> None:
    """Write the folder whole or not at all. It may replace another retriever, but nothing else."""
    if folder.exists() and not (folder.is_dir() and {entry.name for entry in folder.iterdir()} <= _entries(folder)):
        raise EprError(f"{folder} holds something other than a retriever. Save to a new or empty folder.")
    with files.replacing(folder.resolve()) as draft:
        draft.mkdir()
        files.write_json(draft / _POOL, {name: [getattr(one, name) for one in searcher.pool] for name in COLUMNS})
        packer.tokens.save(draft / "tokenizer.json")
        manifest = {
            "searcher": {"kind": searcher.kind} | searcher.save(draft),
            "template": packer.template.as_json(),
            "limits": {name: getattr(packer, name) for name in _LIMITS},
            "certificate": packer.certificate and asdict(packer.certificate),
            "version": version,
        }
        files.write_json(draft / MANIFEST, manifest | {"checksums": files.checksums(draft)})


def _entries(folder: Path) -> set[str]:
    """Return the names in a folder that belong to the retriever saved there."""
    try:
        return {MANIFEST, *(name.partition("/")[0] for name in files.read_json(folder / MANIFEST)["checksums"])}
    except (OSError, ValueError, KeyError):
        return set()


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
    if "certificate" not in manifest:
        raise EprError(f"{folder} was saved by an earlier release. Load it with epr_assets.PromptRetriever.")
    template, tokens = Template(**manifest["template"]), Tokens.from_file(folder / "tokenizer.json")
    certificate = manifest["certificate"] and Certificate(**manifest["certificate"])
    packer = Packer(template, tokens, certificate=certificate, **manifest["limits"])
    return _read_searcher(folder, read_pool(folder), manifest["searcher"], read_encoder), packer


def read_pool(folder: Path) -> list[Example]:
    columns = files.read_json(folder / _POOL)
    return [Example(**dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)]


def read_version(folder: Path) -> int | None:
    """Return the version in the registry that a saved retriever came from, if it came from there."""
    version: int | None = files.read_json(folder / MANIFEST)["version"]
    return version


def _read_searcher(
    folder: Path, pool: list[Example], description: dict[str, Any], read_encoder: ReadEncoder
) -> Searcher:
    # A BM25 retriever loads without FAISS.
    if description["kind"] == "bm25":
        from epr_assets.runtime.bm25 import LexicalSearcher

        return LexicalSearcher(pool, description["lowercase"], description["positive_weights"])
    from epr_assets.runtime.dense import DenseSearcher

    return DenseSearcher.load(pool, folder, read_encoder)
