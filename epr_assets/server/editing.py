"""Checks a correction as a row of the user's file is checked, and records it. The routes and `epr correct` share it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from epr_assets.errors import EprError
from epr_assets.runtime.arguments import Context, read_additions, read_texts
from epr_assets.runtime.chat import Message, calls_text, read_calls, read_chat
from epr_assets.runtime.demonstrations import last_example
from epr_assets.runtime.example import Example
from epr_assets.runtime.retriever import Retriever
from epr_assets.runtime.words import normalised

MOST_CHARACTERS = 100_000
"""The limit for each text of an example, as for a cell of a table."""


class NoSuchExample(EprError):
    """No example that is served has the id."""


@dataclass(frozen=True)
class Editor:
    """Edits a retriever that follows a corrections file. An edit that is refused changes nothing."""

    retriever: Retriever
    scoped: bool | None = None
    """Whether the dataset has a scope column, so that a correction must name a scope. None: if any example has one."""
    shared_scope: str | None = None
    """The scope that stands for everyone."""

    @property
    def path(self) -> Path | None:
        file = self.retriever._state.pool.file
        return file.path if file else None

    def correct(self, input: str, output: str, context: Context = None, scope: str | None = None) -> Example:
        """Set the output for an input. Where examples have no context, the given one is ignored, as a query's is."""
        state = self.retriever._state
        context = context if state.has_context else None
        _check_lengths(input, output, context if isinstance(context, str) else "")
        owner = self._owner(scope)
        # Calls are stored in one spelling, so that equal ones vote together.
        if state.packer.template.for_scope(owner).tools and (calls := read_calls(output)):
            output = calls_text(calls)
        return self._record(read_additions([input], [output], [context], [owner], state.packer.template)[0])

    def correct_chat(self, messages: Sequence[Message], scope: str | None = None) -> Example:
        """Make a chat's last turn the reply to the turns before it."""
        state, owner = self.retriever._state, self._owner(scope)
        template = state.packer.template
        example = last_example(messages, owner, template.for_scope(owner).system, template.mask)
        _, turns, starts = read_chat(messages)
        if not example.input or has_media(messages[starts[-2] : starts[-1]]):
            raise EprError("The reply answers an image, a file or an empty turn. An example needs an input of text.")
        if state.has_context:
            return self._record(example)
        if turns[-2].role != "user":
            raise EprError("This dataset's examples have no earlier turns, so a reply must follow a user's turn.")
        return self.correct(turns[-2].text, turns[-1].text, scope=scope)

    def remove(self, example_id: str, scope: str | None = None) -> Example:
        """Remove an example and its copies. With a `scope`, only an example of that scope is found."""
        pool = self.retriever._state.pool
        found = pool.find(example_id)
        if not found or (scope and found.scope != ("" if scope == self.shared_scope else scope)):
            where = " in that scope" if scope else ""
            raise NoSuchExample(f"No example{where} has the id {example_id[:60]!r}. It may be removed already.")
        pool.remove(example_id)
        return found

    def _record(self, example: Example) -> Example:
        state = self.retriever._state
        _check_lengths(example.input, example.output, example.context, example.scope)
        state.packer.template.check([example])
        if state.packer.count_too_long([example]):
            raise EprError(
                f"The example is longer than the {state.packer.budget:,} tokens that a prompt may take, so it would "
                "never be shown. Shorten it, or raise prompt.context_tokens."
            )
        state.pool.correct(example)
        return example

    def _owner(self, scope: str | None) -> str:
        """Return the scope to store, which is empty for a shared example."""
        (name,) = read_texts([scope or ""], 1)
        known = self.retriever._state.pool.scopes
        if name == self.shared_scope or not (name or (any(known) if self.scoped is None else self.scoped)):
            return ""
        if not name:
            shared = f", or {self.shared_scope!r} for everyone" if self.shared_scope else ""
            raise EprError(f"This dataset has scopes, and all would see an example with none. Give its scope{shared}.")
        known.add(self.shared_scope or "")
        if name not in known and (twins := [other for other in known if _spelling(other) == _spelling(name)]):
            raise EprError(f"The scope {name[:60]!r} is ambiguous beside {twins[0]!r}. Spell one customer one way.")
        return name


def has_media(messages: Sequence[Message]) -> bool:
    """Tell whether any turn holds a block that is not text, such as an image."""
    blocks = (block for turn in messages if isinstance(turn.get("content"), list) for block in turn["content"])
    return any(isinstance(block, dict) and "text" not in block for block in blocks)


def _check_lengths(*texts: str) -> None:
    if (size := max(map(len, texts))) > MOST_CHARACTERS:
        raise EprError(f"A text has {size:,} characters, and the limit is {MOST_CHARACTERS:,}. Shorten it.")


def _spelling(scope: str) -> str:
    return re.sub(r"\A([-+]?\d+)\.0+\Z", r"\1", " ".join(normalised(scope).casefold().split()))
