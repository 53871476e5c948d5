"""The LM cache keeps every score and answer, so that none is computed or paid for twice. Its keys never change."""

import json
import math
import random
import re
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from epr_assets import files, hashing
from epr_assets.console import progress
from epr_assets.errors import EprError
from epr_assets.home import locked
from epr_assets.lm.answers import is_json
from epr_assets.lm.base import LM, Fault, Faulty, LMPrompt, check_few, with_tools
from epr_assets.runtime.chat import Tool, example_outputs
from epr_assets.runtime.template import Pair

Kind = Literal["pairs", "answers"]
Item = TypeVar("Item")

_REPLY = re.compile(r'\[(null|"[a-z_]+"), "([^"\\\x00-\x1f]|\\["\\bfnrt]|\\u[0-9a-f]{4})*"\]')
"""A served LM's reply as it is stored: its fault and its text, as JSON."""


class ResultCache:
    """A table of keys and values in a SQLite file, which several processes may use at once."""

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

    def forget_answers(self, is_unwanted: Callable[[str], bool], dry_run: bool = False) -> int:
        """Delete the answers whose text is unwanted, and return how many those are. Scores hold no text."""
        texts = self._db.execute("SELECT key, value FROM results WHERE typeof(value) = 'text'")
        keys = [
            (key,) for key, value in texts if is_unwanted(json.loads(value)[1] if _REPLY.fullmatch(value) else value)
        ]
        if not dry_run:
            with self._db:
                self._db.execute("BEGIN")
                self._db.executemany("DELETE FROM results WHERE key = ?", keys)
        return len(keys)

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


class _Question(NamedTuple):
    """What a result depends on besides the LM: a pair or a prompt, and for a prompt its room, stop string and tools."""

    kind: str
    item: Any
    options: tuple[Any, ...] = ()


class CachedLM(LM):
    """An LM behind the cache, loaded only when a result is missing. `identity` is all that its results depend on.

    `tools_form` joins the key of a chat with tools, where the LM has more than one way to be shown them.
    """

    def __init__(self, cache: ResultCache, identity: object, load: Callable[[], LM], tools_form: str = "") -> None:
        self._cache, self._load, self._tools_form = cache, load, tools_form
        self._identity = hashing.fingerprint(identity)
        self._description: dict[str, str] = {}
        self.sent: dict[Kind, int] = {"pairs": 0, "answers": 0}
        self.answers: list[str] = []
        """A served LM's answers so far, cached or not, so that their faults can be counted."""

    def iter_scores(self, pairs: Sequence[Pair]) -> Iterator[tuple[int, float]]:
        return self._cached("pairs", pairs, lambda pair: _Question("pairs", pair), lambda lm, new: lm.iter_scores(new))

    def iter_answers(
        self, prompts: Sequence[LMPrompt], max_new_tokens: int, stop: str, tools: Sequence[Tool] = ()
    ) -> Iterator[tuple[int, str]]:
        question = partial(self._asking, max_new_tokens, stop, tools)
        return self._cached(
            "answers", prompts, question, lambda lm, new: lm.iter_answers(new, max_new_tokens, stop, tools)
        )

    def describe(self) -> dict[str, str]:
        return self._description

    def missing_pairs(self, pairs: Sequence[Pair]) -> list[Pair]:
        """Return the distinct pairs that are not cached."""
        return [pair for pair in dict.fromkeys(pairs) if self._get(_Question("pairs", pair)) is None]

    def missing_answers(
        self, prompts: Sequence[LMPrompt], max_new_tokens: int, stop: str, tools: Sequence[Tool] = ()
    ) -> list[LMPrompt]:
        """Return the distinct prompts that are not cached."""
        question = partial(self._asking, max_new_tokens, stop, tools)
        distinct = {self._key(question(prompt)): prompt for prompt in prompts}
        return [prompt for prompt in distinct.values() if self._get(question(prompt)) is None]

    def characters_a_second(self, kind: Kind) -> float | None:
        """Return the speed of the last sizeable job of this kind, if there was one."""
        speed: float | None = self._cache.get(self._key(_Question("speed", kind)))
        return speed

    def _asking(self, room: int, stop: str, shared: Sequence[Tool], prompt: LMPrompt) -> _Question:
        item, tools = with_tools(prompt, shared)
        shown = (hashing.fingerprint(tools) + self._tools_form,) if tools else ()
        return _Question("answers", item, (room, stop, *shown))

    def _key(self, question: _Question) -> bytes:
        return hashing.digest(self._identity, *question)

    def _get(self, question: _Question) -> Any:
        return self._cache.get(self._key(question))

    def _put(self, question: _Question, value: Any) -> None:
        self._cache.put(self._key(question), value)

    def _cached(
        self,
        kind: Kind,
        items: Sequence[Item],
        question: Callable[[Item], _Question],
        compute: Callable[[LM, list[Item]], Iterator[tuple[int, Any]]],
    ) -> Iterator[tuple[int, Any]]:
        """Yield the cached results, and then compute each missing one once, however many items ask for it."""
        waiting: dict[bytes, list[int]] = {}
        for position, asked in enumerate(map(question, items)):
            if (value := self._get(asked)) is None:
                waiting.setdefault(self._key(asked), []).append(position)
            else:
                yield position, value
        if not waiting:
            return
        positions = list(waiting.values())
        missing = [items[same[0]] for same in positions]
        lm = self._load()
        started = time.monotonic()
        doing = "Scoring" if kind == "pairs" else "Answering"
        for index, value in progress(compute(lm, missing), doing, len(missing), f" {kind}"):
            if isinstance(value, float) and math.isnan(value):
                raise EprError("The LM gave a score that is not a number. Try lm.dtype=float32, or another LM.")
            self._put(question(missing[index]), value)
            self.sent[kind] += 1
            yield from ((position, value) for position in positions[index])
        self._description = lm.describe()
        if (seconds := time.monotonic() - started) > 5:
            self._put(_Question("speed", kind), sum(len(str(item)) for item in missing) / seconds)


class CachedServedLM(CachedLM):
    """Caches a served LM's replies with their faults, and stops the work if too many are faulty."""

    def iter_answers(
        self, prompts: Sequence[LMPrompt], max_new_tokens: int, stop: str, tools: Sequence[Tool] = ()
    ) -> Iterator[tuple[int, str]]:
        """Faulty replies are cached only at the end, so that after a stop they are asked for again."""
        self._held: dict[bytes, str] = {}
        self._faults: Counter[Fault] = Counter()
        # One input's prompts stand together, and all may trip a filter. Shuffled, the first replies speak for the rest.
        order = random.Random(0).sample(range(len(prompts)), len(prompts))
        answers = super().iter_answers([prompts[at] for at in order], max_new_tokens, stop, tools)
        with_examples = any(example_outputs(with_tools(prompt, ())[0]) for prompt in prompts)
        for seen, (at, answer) in enumerate(answers, 1):
            check_few(self._faults, seen, len(prompts), with_examples)
            self.answers.append(answer)
            yield order[at], answer
        for key, value in self._held.items():
            self._cache.put(key, value)

    def _put(self, question: _Question, value: Any) -> None:
        if question.kind != "answers":
            super()._put(question, value)
        elif isinstance(value, Faulty):
            self._held[self._key(question._replace(kind="replies"))] = json.dumps([value.fault, value])
            self._faults[value.fault] += 1
        else:
            super()._put(question._replace(kind="replies"), json.dumps([None, value]))

    def _get(self, question: _Question) -> Any:
        if (found := self._stored(question)) is not None or not isinstance(question.item, list):
            return found
        # A chat's answer that was whole JSON in less room would be the same in more. Rooms are multiples of 32.
        room, *rest = question.options
        smaller = (self._stored(question._replace(options=(less, *rest))) for less in range(32, room, 32))
        return next((text for text in smaller if text and not isinstance(text, Faulty) and is_json(text)), None)

    def _stored(self, question: _Question) -> Any:
        """Read a reply with its fault, or else a bare answer, which an earlier release may have paid for."""
        if question.kind == "answers" and (reply := super()._get(question._replace(kind="replies"))):
            fault, text = json.loads(reply)
            return Faulty.of(fault, text) if fault else text
        return super()._get(question)
