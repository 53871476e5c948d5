"""Upgrades what releases of format 1 and 2 stored. No other module knows an old format.

`upgrade_project` rewrites `epr.toml` and the home at first use. Each rewrite is atomic and can be repeated, and the
home is marked last, so an interrupted upgrade starts again. `upgraded_retriever` converts a copy: a saved retriever
may be read-only, or shared with an older application, and a registered version carries the code for its own format.
"""

import json
import logging
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from epr_assets import files, hashing
from epr_assets.home import Home, locked

log = logging.getLogger(__name__)

ROWS_IN_HISTORY = "has-sample-rows"
"""A file of this name marks a Dagster history from format 1 or 2. That shows rows, so a purge must wipe it."""

_DATASET_KEYS = ("default_method", "few_scores")
_SETTINGS = ("prompt.selection", "retrieval.words_weight")
_ADDED_BASELINES = ["zero_shot", "fixed", "nearest"]


def upgrade_project(file: Path, home: Home | None) -> str:
    """Upgrade a project's `epr.toml` and home, and return the file's new text. With no home, nothing is written."""
    text = _read(file)
    if not home:
        return _upgraded_toml(text, set())
    marker = home.root / "format.json"
    is_pending = home.root.is_dir() and not marker.exists()
    if not is_pending and _upgraded_toml(text, set()) == text:
        return text
    manifests = home.artifacts.glob("*/examples/*/manifest.json") if is_pending else ()
    old_datasets = {path.parents[2].name for path in manifests if _is_old(path)}
    try:
        home.root.mkdir(0o700, parents=True, exist_ok=True)
        with locked(home.lock("upgrade"), "another process to finish the upgrade"):
            if (upgraded := _upgraded_toml(before := _read(file), old_datasets)) != before:
                with files.replacing(file.resolve()) as draft:
                    draft.write_bytes(upgraded.encode())
                    shutil.copymode(file, draft)
                log.info("Upgraded %s for this release.", file)
            if not marker.exists():
                if old_datasets or any(map(_is_old, home.revisions.glob("*.json"))):
                    _upgrade_home(home)
                files.write_json(marker, {})
    except (OSError, sqlite3.Error) as error:
        log.warning("The upgrade cannot be saved, and will be tried again: %s", error)
    return _upgraded_toml(text, old_datasets)


def _read(file: Path) -> str:
    return file.read_bytes().decode("utf-8-sig") if file.exists() else ""


def _is_old(path: Path) -> bool:
    with suppress(OSError, ValueError, KeyError, TypeError):
        return bool(json.loads(path.read_bytes())["format"] < files.FORMAT)
    return False


def _upgraded_toml(text: str, old_datasets: set[str]) -> str:
    """Drop the keys that are gone, and name `epr` for the old datasets that registered it by default.

    A dataset is old if it ran in an old home, or if its file has a key that only an old `epr add` wrote.
    """
    if not old_datasets and not any(key.rpartition(".")[2] in text for key in (*_DATASET_KEYS, *_SETTINGS)):
        return text
    import tomlkit

    document = tomlkit.parse(text)
    datasets = document.get("datasets")
    tables = datasets.items() if isinstance(datasets, dict) else ()
    entries = {name: table for name, table in tables if isinstance(table, dict)}
    is_old_file = any(key in entry for entry in entries.values() for key in _DATASET_KEYS)
    for name, entry in entries.items():
        # `epr add` wrote this list, which would keep out the baselines that are now the default.
        baselines = _find(entry, "evaluation.baselines")
        if baselines and "few_scores" in entry and baselines[0][baselines[1]] == _ADDED_BASELINES:
            del baselines[0][baselines[1]]
        is_named = _find(document, "registry.method") or _find(entry, "registry.method")
        registered_epr = "train" in entry and entry.get("default_method") != "epr_plus" and not is_named
        if registered_epr and (is_old_file or name in old_datasets):
            if "registry" in entry:
                entry["registry"]["method"] = "epr"
            else:
                entry[tomlkit.key(["registry", "method"])] = "epr"
    for table in (document, *entries.values()):
        for holder, key in filter(None, (_find(table, key) for key in (*_DATASET_KEYS, *_SETTINGS))):
            del holder[key]
    return tomlkit.dumps(document)


def _find(table: Any, key: str) -> tuple[MutableMapping[str, Any], str] | None:
    """Return the table that holds a dotted key, and the key's name there."""
    section, _, name = key.partition(".")
    if key in table:
        return table, key
    return _find(table[section], name) if isinstance(table.get(section), dict) else None


# Format 1 cut a chat model's reply at its first line break, also inside JSON, a code fence or reasoning.
# Both formats stored a provider's error inside a 200 as a reply with no text.
_DROP_NON_ANSWERS = """
DELETE FROM results WHERE value IN ('{', '[', '```', '```json', '<think>', '["refused", ""]', '["empty", ""]');"""

# Format 1 logged BM25's figures over those of a trained method. The method's own value came first.
_RESTORE_METRICS = """
UPDATE latest_metrics AS shown SET (value, timestamp) = (
    SELECT value, timestamp FROM metrics WHERE run_uuid = shown.run_uuid AND key = shown.key ORDER BY timestamp LIMIT 1
)
WHERE run_uuid IN (
    SELECT run_uuid FROM tags WHERE key = 'side_by_side.fingerprint'
    EXCEPT SELECT run_uuid FROM tags WHERE key = 'result'
) AND (
    key IN ('prompts', 'mean_examples', 'mean_tokens', 'examples_too_long', 'answers', 'n')
    OR key GLOB '*_low' OR key GLOB '*_high' OR key || '_low' IN (SELECT key FROM latest_metrics)
);"""


def _upgrade_home(home: Home) -> None:
    home.make_private()
    for database, script in ((home.lm_cache, _DROP_NON_ANSWERS), (home.mlflow / "mlflow.db", _RESTORE_METRICS)):
        if database.exists():
            with closing(sqlite3.connect(database, timeout=60)) as connection:
                connection.executescript(script)
    for pin in filter(_is_old, list(home.revisions.glob("*.json"))):
        _rename_pin(pin)
    if home.dagster.exists():
        (home.dagster / ROWS_IN_HISTORY).touch()
    for unused in ("receipts", "identity.json"):
        files.remove(home.mlflow / unused)


def _rename_pin(pin: Path) -> None:
    """Format 1 pinned a model's folder without its subfolders. The revision stands unless one changed after that."""
    name = files.read_json(pin)["model"]
    found = (path for path in sorted(Path(name).rglob("*")) if path.is_file())
    every = [path for path in found if not any(part[0] == "." for part in path.relative_to(name).parts[:-1])]
    top = [path for path in every if path.parent == Path(name)]

    def pin_of(paths: list[Path]) -> Path:
        state = [(path.relative_to(name).as_posix(), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
        return pin.with_stem(hashing.fingerprint(name, state))

    changed = [path for path in every if path not in top and path.stat().st_ctime_ns >= pin.stat().st_mtime_ns]
    if pin == pin_of(top) and not changed and not pin_of(every).exists():
        pin.rename(pin_of(every))


def method_of_version(tag: str, method_of: Callable[[int], str]) -> str:
    """Read a registered version's tag `method`. Format 1 wrote "2 reindexed" for version 2's over a newer pool."""
    parent = tag.removesuffix(" reindexed")
    return method_of(int(parent)) if parent.isdigit() else tag


@contextmanager
def upgraded_retriever(folder: Path) -> Iterator[Path]:
    """Yield a saved retriever's folder in today's format: itself, or a converted copy that lasts for the block."""
    folder = files.surviving(folder.expanduser())
    # A damaged retriever is left for its reader to refuse, since converting it would renew its checksums.
    path = folder / "retriever.json"
    if not _is_old(path) or files.first_damaged(folder, (manifest := json.loads(path.read_bytes()))["checksums"]):
        yield folder
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        copy = Path(scratch)
        for source in filter(Path.is_file, folder.rglob("*")):
            (target := copy / source.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
        (copy / path.name).unlink()
        for convert in (_retriever_1_to_2, _retriever_2_to_3)[manifest.pop("format") - 1 :]:
            convert(copy, manifest)
        files.write_json(copy / path.name, manifest | {"checksums": files.checksums(copy)})
        yield copy


def _retriever_1_to_2(folder: Path, manifest: dict[str, Any]) -> None:
    """The encoder stays on torch until the retriever is saved."""
    rows = files.read_rows(folder / "pool.parquet")
    columns = {name: [row[name] for row in rows] for name in ("input", "output", "context", "occurrence")}
    files.write_json(folder / "pool.json", columns | {"scope": [""] * len(rows)})
    (folder / "pool.parquet").unlink()
    pooling = {"dual_encoder": "cls", "shared_encoder": "mean"}.get(manifest["searcher"]["kind"])
    if pooling and not (options := folder / "encoders/encoding.json").exists():
        files.write_json(options, {"pooling": pooling, "prefix": ""})
    manifest["searcher"].setdefault("positive_weights", False)
    manifest["version"] = None


def _retriever_2_to_3(folder: Path, manifest: dict[str, Any]) -> None:
    manifest["limits"].pop("selection", None)
    manifest["certificate"] = None
    # Format 2 encoded the input before its context and cut off the end. The input now comes last, and must stay.
    if (folder / "encoders/onnx.json").exists() and any(files.read_json(folder / "pool.json")["context"]):
        path = folder / "encoders/tokenizer.json"
        tokenizer = json.loads(path.read_bytes())
        if tokenizer["truncation"]:
            tokenizer["truncation"]["direction"] = "Left"
        path.write_text(json.dumps(tokenizer), encoding="utf-8")
