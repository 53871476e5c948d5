"""The cache keeps every score and answer of any LM, so that none is computed or paid for twice."""

import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar

from epr_assets import files, hashing
from epr_assets.console import progress
from epr_assets.errors import EprError
from epr_assets.home import locked
from epr_assets.lm.base import LM
from epr_assets.runtime.chat import Tool
from epr_assets.runtime.template import Pair, Prompt

Kind = Literal["pairs", "answers"]
Item = TypeVar("Item")


class ResultCache:
    """Results are kept in a SQLite file that is searched by key and never read whole."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with locked(path.with_suffix(".lock"), "another run to open the LM cache"):
                self._db = sqlite3.connect(path, timeout=60, isolation_level=None)
                files.check_format(self._db.execute("PRAGMA user_version").fetchone()[0], path)
                # In WAL mode a commit outlives a killed process without waiting for the disk.
                self._db.executescript(
                    f"""PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA user_version = {files.FORMAT};
                    CREATE TABLE IF NOT EXISTS results (key BLOB PRIMARY KEY, value) WITHOUT ROWID;"""
                )
        except sqlite3.Error as error:
            raise self._failure(error) from error

    def get(self, key: bytes) -> Any:
        row = self._execute("SELECT value FROM results WHERE key = ?", key)
        return row[0] if row else None

    def put(self, key: bytes, value: float | str) -> None:
        self._execute("INSERT OR REPLACE INTO results VALUES (?, ?)", key, value)

    def close(self) -> None:
        self._db.close()

    def _execute(self, statement: str, *values: object) -> Any:
        try:
            return self._db.execute(statement, values).fetchone()
        except sqlite3.Error as error:
            raise self._failure(error) from error

    def _failure(self, error: sqlite3.Error) -> EprError:
        if isinstance(error, sqlite3.OperationalError):
            remedy = "Free some disk space or mend its permissions, then run again: what it holds is kept."
        else:
            remedy = "Restore it from a backup, or move it away to start an empty one."
        return EprError(f"Cannot use the LM cache {self.path}: {error}. {remedy}")


class CachedLM(LM):
    """`identity` names all that the results depend on. The LM behind is loaded only when something is missing."""

    def __init__(self, cache: ResultCache, identity: object, load: Callable[[], LM]) -> None:
        self._cache, self._identity, self._load = cache, hashing.fingerprint(identity), load
        self._description: dict[str, str] = {}
        self.sent: dict[Kind, int] = {"pairs": 0, "answers": 0}
        self.answers: list[str] = []
        """These are the answers that a served LM has given, cached or not, so that their faults can be counted."""

    def iter_scores(self, pairs: Sequence[Pair]) -> Iterator[tuple[int, float]]:
        return self._cached("pairs", pairs, (), lambda lm, missing: lm.iter_scores(missing))

    def iter_answers(
        self, prompts: Sequence[Prompt], max_new_tokens: int, stop: str, tools: Sequence[Tool] = ()
    ) -> Iterator[tuple[int, str]]:
        options = _answer_options(max_new_tokens, stop, tools)
        return self._cached(
            "answers", prompts, options, lambda lm, missing: lm.iter_answers(missing, max_new_tokens, stop, tools)
        )

    def describe(self) -> dict[str, str]:
        return self._description

    def missing(self, kind: Kind, items: Sequence[Item], options: tuple[object, ...] = ()) -> list[Item]:
        """Return the distinct items that are not cached, which the LM would be asked for."""
        keyed = {self._key(kind, item, options): item for item in items}
        return [item for item in keyed.values() if self._kept(kind, item, options) is None]

    def missing_answers(
        self, prompts: Sequence[Prompt], max_new_tokens: int, stop: str, tools: Sequence[Tool]
    ) -> list[Prompt]:
        return self.missing("answers", prompts, _answer_options(max_new_tokens, stop, tools))

    def characters_a_second(self, kind: Kind) -> float | None:
        """Return the speed of the last sizeable job of this kind, if there was one."""
        speed: float | None = self._cache.get(self._key("speed", kind, ()))
        return speed

    def _key(self, kind: str, item: object, options: tuple[object, ...]) -> bytes:
        return hashing.digest(self._identity, kind, item, options)

    def _kept(self, kind: Kind, item: Any, options: tuple[Any, ...]) -> Any:
        return self._cache.get(self._key(kind, item, options))

    def _keep(self, kind: Kind, item: Any, options: tuple[Any, ...], value: Any) -> None:
        self._cache.put(self._key(kind, item, options), value)

    def _cached(
        self,
        kind: Kind,
        items: Sequence[Item],
        options: tuple[object, ...],
        compute: Callable[[LM, list[Item]], Iterator[tuple[int, Any]]],
    ) -> Iterator[tuple[int, Any]]:
        waiting: dict[bytes, list[int]] = {}
        for position, item in enumerate(items):
            if (value := self._kept(kind, item, options)) is None:
                waiting.setdefault(self._key(kind, item, options), []).append(position)
            else:
                yield position, value
        if not waiting:
            return
        keys, missing = list(waiting), [items[positions[0]] for positions in waiting.values()]
        lm = self._load()
        started = time.monotonic()
        doing = "Scoring" if kind == "pairs" else "Answering"
        for index, value in progress(compute(lm, missing), doing, len(missing), f" {kind}"):
            if value != value:
                raise EprError("The LM gave a score that is not a number. Try lm.dtype=float32, or another LM.")
            self._keep(kind, missing[index], options, value)
            self.sent[kind] += 1
            yield from ((position, value) for position in waiting[keys[index]])
        self._description = lm.describe()
        if (seconds := time.monotonic() - started) > 5:
            self._cache.put(self._key("speed", kind, ()), sum(len(str(item)) for item in missing) / seconds)


def _answer_options(max_new_tokens: int, stop: str, tools: Sequence[Tool]) -> tuple[object, ...]:
    return (max_new_tokens, stop, hashing.fingerprint(tools)) if tools else (max_new_tokens, stop)
