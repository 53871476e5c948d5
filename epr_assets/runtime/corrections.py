"""A dataset's corrections: an append-only JSONL file that overrides the rows of the user's own file.

A line either sets the output for an input, context and scope, or removes an example by its id:

    {"id": "5c1f...", "input": "...", "output": "...", "context": "...", "scope": "...", "replaces": ["9a0e..."]}
    {"remove": "9a0e..."}

A turn of a longer chat also has an `origin`, and replaces the turn that follows the same earlier turns in the log.
A later line wins. A correction hides every row with its input, context and scope, also one that is written after it.
Removing the correction lifts that, but the rows under `replaces` were known to be wrong, and stay removed.
"""

import json
import logging
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO

from epr_assets import files
from epr_assets.errors import EprError
from epr_assets.runtime.arguments import read_text
from epr_assets.runtime.example import Example

_FIELDS = ("input", "output", "context", "scope", "origin")

Key = tuple[str, str, str]
"""One of `Example.question_keys`. A correction replaces the examples that share a key with it."""

log = logging.getLogger(__name__)


def content_id(example_id: str) -> str:
    """Drop the number that tells identical rows apart, so that a removal takes all copies of a row."""
    return example_id.partition("-")[0]


def corrections_path(dataset: str, folder: Path, train: Path | None = None) -> Path:
    """Locate a dataset's corrections: beside its training file, or in the project's `folder` if it has no such file.

    A corrections file that is already in the project's folder wins, which serves data on a read-only disk.
    """
    in_project = folder / f"{dataset}.corrections.jsonl"
    return train.with_name(in_project.name) if train and not in_project.exists() else in_project


@dataclass(frozen=True)
class Corrections:
    """What the lines of a corrections file add up to."""

    examples: Mapping[str, Example] = field(default_factory=dict)
    """The corrections in force, by content id."""
    by_key: Mapping[Key, Example] = field(default_factory=dict)
    removed: frozenset[str] = frozenset()
    """The content ids of removed and replaced examples."""
    unreadable: tuple[int, ...] = ()
    """The numbers of the lines that are neither a correction nor a removal."""

    def __bool__(self) -> bool:
        return bool(self.examples or self.removed)

    def of(self, row: Example) -> Example | None:
        """Return the correction for what a row or a query asks."""
        for key in row.question_keys:
            if key in self.by_key:
                return self.by_key[key]
        return None

    def hides(self, row: Example) -> bool:
        """Tell whether a row was removed, or corrected to something else."""
        if correction := self.of(row):
            return content_id(correction.id) != content_id(row.id)
        return bool(self.removed) and content_id(row.id) in self.removed

    def applied_to(self, rows: Iterable[Example]) -> list[Example]:
        """Return a file's rows as corrected. A correction has line 0, and the replaced row's place and group."""
        if not self:
            return list(rows)
        kept, waiting = [], dict(self.examples)
        for row in rows:
            if not (correction := self.of(row)):
                kept += [] if self.hides(row) else [row]
            elif waiting.pop(content_id(correction.id), None):
                kept.append(replace(correction, group=row.group))
        return [*kept, *waiting.values()]

    def overruled(self, rows: Iterable[Example]) -> list[Example]:
        """Return the rows that were written after a correction and disagree with it, which their author should hear."""
        return [row for row in rows if self.hides(row) and content_id(row.id) not in self.removed] if self else []

    def after(self, lines: Iterable[tuple[int, bytes]]) -> "Corrections":
        """Return the state after these numbered lines."""
        examples, by_key = dict(self.examples), dict(self.by_key)
        removed, unreadable = set(self.removed), list(self.unreadable)
        for number, line in lines:
            try:
                example, ids = _parse(line)
            except (EprError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
                unreadable.append(number)
                continue
            keys = example.question_keys if example else []
            ids |= {content_id(by_key[key].id) for key in keys if key in by_key}
            removed |= ids
            for earlier in [examples.pop(one) for one in ids if one in examples]:
                for key in earlier.question_keys:
                    del by_key[key]
            if example:
                examples[content_id(example.id)] = example
                by_key |= dict.fromkeys(keys, example)
                removed.discard(content_id(example.id))
        return Corrections(examples, by_key, frozenset(removed), tuple(unreadable))


class CorrectionsFile:
    """Any number of threads and processes may read and write one file. A write is on disk when its call returns."""

    def __init__(self, path: Path) -> None:
        self.path, self._reading = path, threading.Lock()
        self._stamp: tuple[int, ...] = ()
        self._parsed, self._state = b"", Corrections()
        self._warning = ""

    def current(self) -> Corrections:
        """Return the corrections for serving: the same object while the file is unchanged, for one `stat`.

        Serving goes on with what can be read, and warns once of a line or a file that cannot.
        """
        try:
            self.read()
            self._warning = ""
        except EprError as error:
            if str(error) != self._warning:
                self._warning = str(error)
                log.warning("%s Until then, the corrections that could be read are served.", error)
        return self._state

    def read(self) -> Corrections:
        """Return the corrections for training, which stops at an unreadable line."""
        with self._reading:
            try:
                stat = self.path.stat()
                if (stamp := (stat.st_ino, stat.st_size, stat.st_mtime_ns)) != self._stamp:
                    self._catch_up(self.path.read_bytes())
                    self._stamp = stamp
            except FileNotFoundError:
                self._catch_up(b"")
                self._stamp = ()
            except OSError as error:
                raise EprError(f"Cannot read {self.path}: {error.strerror}. Let this account read it.") from error
            if self._state.unreadable:
                raise EprError(
                    f"Line {self._state.unreadable[0]} of {self.path} is not a correction. Mend or delete it: each "
                    'line is a JSON object with "input" and "output", or with "remove".'
                )
            return self._state

    def add(self, example: Example, replaces: Iterable[Example] = ()) -> None:
        """Record a correction, with the rows that it is known to replace."""
        fields = {name: text for name in _FIELDS if (text := getattr(example, name))}
        ids = sorted({content_id(row.id) for row in replaces} - {content_id(example.id)})
        self._append({"id": example.id, **fields} | ({"replaces": ids} if ids else {}))

    def remove(self, example_id: str) -> None:
        self._append({"remove": content_id(example_id)})

    def forget(self, dry_run: bool = False) -> int:
        """Rewrite the file without the text of removed and replaced corrections, and return how many those were."""
        if not self.path.exists():
            return 0
        with self._locked():
            files.remove_drafts(self.path)
            state = self.read()
            lines = [(example, line) for _, line in _lines(self._parsed) if (example := _parse(line)[0])]
            live = {one: line for one, line in lines if content_id(one.id) in state.examples}
            stale = len(lines) - len(live) + (self.path.stat().st_size > len(self._parsed))
            if stale and not dry_run:
                removals = [json.dumps({"remove": one}).encode() for one in sorted(state.removed)]
                with files.replacing(self.path) as draft, _opened(draft) as file:
                    file.writelines(line + b"\n" for line in [*removals, *live.values()])
                _sync_folder(self.path.parent)
            return stale

    def _append(self, entry: dict[str, Any]) -> None:
        line = json.dumps(entry | {"at": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"}, ensure_ascii=False).encode()
        with self._locked():
            whole = _without_torn_line(self.path.read_bytes()) if self.path.exists() else b""
            try:
                with _opened(self.path) as file:
                    file.truncate(len(whole))
                    file.write((b"\n" if whole[-1:].strip(b"\n") else b"") + line + b"\n")
            except OSError:
                # A correction that is reported as failed must not be served.
                with suppress(OSError):
                    os.truncate(self.path, len(whole))
                raise
            if not whole:
                _sync_folder(self.path.parent)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        # Only writers need this library, so an export that only reads installs without it.
        from filelock import FileLock

        if not self.path.parent.is_dir():
            raise WriteFailed(f"Cannot write {self.path}: its folder does not exist.")
        try:
            with FileLock(self.path.with_name(f".{self.path.name}.lock")):
                yield
        except OSError as error:
            raise WriteFailed(
                f"Cannot write {self.path}: {error.strerror}. If its folder is read-only, keep the file beside "
                "epr.toml: an empty one will do."
            ) from error

    def _catch_up(self, content: bytes) -> None:
        """Parse only the new lines, unless earlier ones have changed, as after a purge or a `git pull`."""
        content = _without_torn_line(content)
        if not content.startswith(self._parsed):
            self._state = Corrections().after(_lines(content))
        elif new := content[len(self._parsed) :]:
            self._state = self._state.after(_lines(new, 1 + self._parsed.count(b"\n")))
        self._parsed = content


class WriteFailed(EprError):
    """The disk refused a correction, through no fault of its sender."""


def _lines(content: bytes, first: int = 1) -> Iterator[tuple[int, bytes]]:
    return ((number, line) for number, line in enumerate(content.split(b"\n"), first) if line.strip())


def _parse(line: bytes) -> tuple[Example | None, set[str]]:
    """Return the example that a line adds, if any, and the content ids that it removes."""
    entry = json.loads(line)
    if "remove" in entry:
        return None, {content_id(entry["remove"])}
    texts = [entry.get(name) or "" for name in _FIELDS]
    trimmed = list(map(read_text, texts))
    # A line with an id was written here, and trimming its texts again could change that id.
    example = Example(**dict[str, Any](zip(_FIELDS, texts if "id" in entry else trimmed, strict=True)))
    if not (example.input and example.output):
        raise ValueError("no input or no output")
    return example, set(map(content_id, entry.get("replaces", ())))


def _without_torn_line(content: bytes) -> bytes:
    """Drop what a killed writer left of a line. A last line that only lacks its newline, as editors save it, stays."""
    last = content[content.rfind(b"\n") + 1 :]
    try:
        json.loads(last)
    except (ValueError, RecursionError):
        return content[: len(content) - len(last)]
    return content


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    """Open for appending, as a file that only its owner reads, and flush it to the disk afterwards."""
    with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def _sync_folder(folder: Path) -> None:
    """A new file's name outlasts a power cut only once its folder is flushed. Windows cannot open a folder."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
