"""Checks a correction as a row of the user's file is checked, and records it. The routes and `epr correct` share it."""

from collections.abc import Sequence
from dataclasses import dataclass

from epr_assets.errors import EprError
from epr_assets.runtime.arguments import Context, read_example, read_scope
from epr_assets.runtime.chat import Message, calls_text, read_calls, read_chat
from epr_assets.runtime.corrections import CorrectionsFile
from epr_assets.runtime.demonstrations import last_example
from epr_assets.runtime.example import Example
from epr_assets.runtime.retriever import Retriever, State
from epr_assets.runtime.words import scope_spelling
from epr_assets.server.bodies import Refusal, check_length, has_media


@dataclass(frozen=True)
class Editor:
    """Edits a retriever that follows a corrections file. An edit that is refused changes nothing."""

    retriever: Retriever
    scoped: bool | None = None
    """Whether the dataset has a scope column, so that a correction must name a scope. None: if any example has one."""
    shared_scope: str | None = None
    """The scope that stands for everyone."""

    @property
    def file(self) -> CorrectionsFile:
        if not self.retriever.corrections:
            raise EprError("This retriever has no corrections file. Load it from models:/epr-NAME@champion.")
        return self.retriever.corrections

    def correct(self, input: str, output: str, context: Context = None, scope: str | None = None) -> Example:
        """Set the output for an input. Where examples have no context, the given one is ignored, as a query's is."""
        state, owner = self.retriever.state, self._owner(scope)
        template = state.packer.template
        # Calls are stored in one spelling, so that equal ones vote together.
        if template.for_scope(owner).tools and (calls := read_calls(output)):
            output = calls_text(calls)
        return self._record(state, read_example(template, input, output, context if state.has_context else None, owner))

    def correct_chat(self, messages: Sequence[Message], scope: str | None = None) -> Example:
        """Make a chat's last turn the reply to the turns before it."""
        state, owner = self.retriever.state, self._owner(scope)
        template = state.packer.template
        example = last_example(messages, owner, template.system_context(messages, owner), template.mask)
        _, turns, starts = read_chat(messages)
        if not example.input or has_media(messages[starts[-2] : starts[-1]]):
            raise EprError("The reply answers an image, a file or an empty turn. An example needs an input of text.")
        if state.has_context:
            return self._record(state, example)
        if turns[-2].role != "user":
            raise EprError("This dataset's examples have no earlier turns, so a reply must follow a user's turn.")
        return self.correct(turns[-2].text, turns[-1].text, scope=scope)

    def remove(self, example_id: str, scope: str | None = None) -> Example:
        """Remove an example and its copies. With a `scope`, only an example of that scope is found."""
        found = self.retriever.state.pool.find(example_id)
        if not found or (scope and found.scope != ("" if scope == self.shared_scope else scope)):
            where = " in that scope" if scope else ""
            raise Refusal(404, f"No example{where} has the id {example_id[:60]!r}. It may be removed already.")
        self.file.remove(example_id)
        return found

    def _record(self, state: State, example: Example) -> Example:
        check_length(example.input, example.output, example.context, example.scope)
        state.packer.template.check([example])
        if state.packer.count_too_long([example]):
            raise EprError(
                f"The example is longer than the {state.packer.budget:,} tokens that a prompt may take, so it would "
                "never be shown. Shorten it, or raise prompt.context_tokens."
            )
        # It is encoded first, so that a failure writes nothing.
        state.pool.base.vectors([example])
        self.file.add(example, state.pool.base.replaced_by(example))
        return example

    def _owner(self, scope: str | None) -> str:
        """Return the scope to store, which is empty for a shared example."""
        name, known = read_scope(scope), self.retriever.state.pool.scopes
        scoped = any(known) if self.scoped is None else self.scoped
        if name == self.shared_scope or not (name or scoped):
            return ""
        if not name:
            shared = f", or {self.shared_scope!r} for everyone" if self.shared_scope else ""
            raise EprError(f"This dataset has scopes, and all would see an example with none. Give its scope{shared}.")
        known.add(self.shared_scope or "")
        if name not in known and (twins := [one for one in known if scope_spelling(one) == scope_spelling(name)]):
            raise EprError(f"The scope {name[:60]!r} is ambiguous beside {twins[0]!r}. Spell one customer one way.")
        return name
