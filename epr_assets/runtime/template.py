"""A template says how examples are written out for the LM, and how its answers are read back."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any, Self

from epr_assets.errors import EprError
from epr_assets.runtime.chat import Message, Tool, call_turns, describe_tools, read_calls
from epr_assets.runtime.example import Example, trim

Pair = tuple[str, str, str]
"""A pair holds a demonstration, a query and a target. The LM reads the three joined, with nothing between them."""

Prompt = str | list[Message]

_FIELD = re.compile(r"\{(input|context)\}")
_STEP_NUMBER = re.compile(r"\s*(?<!\S)\d+#\)\s*")


@dataclass(frozen=True)
class Template:
    """Only `{input}`, `{context}` and `{output}` are special in a pattern, and nothing is special in the data."""

    pattern: str = "{input}\t{output}\n"
    instruction: str = ""
    numbered_steps: bool = False
    tools: Sequence[Tool] = ()
    """Where there are tools, an output that holds calls becomes a chat's `tool_calls`."""

    def __post_init__(self) -> None:
        lead, _, stop = self.pattern.partition("{output}")
        if "{input}" not in lead or not stop or "{output}" in stop or _FIELD.search(stop):
            raise EprError(
                f"prompt.template is {self.pattern!r}. It needs {{input}}, then {{output}} once, "
                'then the text that ends an answer, as in "{input}\\t{output}\\n".'
            )

    @classmethod
    def suited_to(cls, pool: Sequence[Example], pattern: str | None, instruction: str, numbered_steps: bool) -> Self:
        template = cls(pattern or _choose_pattern(pool), instruction, numbered_steps)
        template.check(pool)
        return template

    def as_json(self) -> dict[str, Any]:
        """Give the arguments that make this template again. Fingerprints of templates without tools omit them."""
        return {name: value for name, value in asdict(self).items() if name != "tools" or value}

    @cached_property
    def without_tools(self) -> "Template":
        return replace(self, tools=())

    def check(self, examples: Sequence[Example]) -> None:
        for example in examples:
            if self.stop in self.show(example.output):
                raise EprError(
                    f"The output for {example.input[:60]!r} holds {self.stop!r}, which ends an answer. Train with a "
                    "prompt.template that ends in something no output holds, or leave it unset to have one chosen."
                )

    @property
    def stop(self) -> str:
        return self.pattern.partition("{output}")[2]

    def show(self, output: str) -> str:
        if not self.numbered_steps:
            return output
        return " ".join(f"{number}#) {step.strip()}" for number, step in enumerate(output.split(";"), 1))

    def read(self, answer: str) -> str:
        """Turn the LM's answer back into an output, which undoes `show`."""
        if not self.numbered_steps:
            return trim(answer)
        return _STEP_NUMBER.sub(" ;", answer.strip()).removeprefix(" ;")

    def query(self, example: Example) -> str:
        lead = self.pattern.partition("{output}")[0]
        return _FIELD.sub(lambda field: example.input if field[1] == "input" else example.context, lead)

    def demonstration(self, example: Example) -> str:
        return self.query(example) + self.show(example.output) + self.stop

    def pair(self, candidate: Example, query: Example, score_stop: bool) -> Pair:
        target = self.show(query.output) + (self.stop if score_stop else "")
        return self.without_tools._opening + self.demonstration(candidate), self.query(query), target

    def text(self, best_first: Sequence[Example], query: Example) -> str:
        """Return the prompt, with the best example last, next to the query."""
        return self._opening + "".join(map(self.demonstration, reversed(best_first))) + self.query(query)

    def messages(self, best_first: Sequence[Example], query: Example) -> list[Message]:
        opening = [{"role": "system", "content": self.instruction}] if self.instruction else []
        return [*opening, *self.example_turns(best_first), self._user_turn(query)]

    def example_turns(self, best_first: Sequence[Example]) -> list[Message]:
        turns, numbers = [], count(1)
        for example in reversed(best_first):
            calls = read_calls(example.output) if self.tools else []
            said = [{"role": "assistant", "content": self.show(example.output)}]
            turns += [self._user_turn(example), *(call_turns(calls, numbers) if calls else said)]
        return turns

    def _user_turn(self, example: Example) -> Message:
        return {"role": "user", "content": trim(self.query(example))}

    @cached_property
    def _opening(self) -> str:
        parts = [self.instruction, describe_tools(self.tools) if self.tools else ""]
        return "".join(f"{part}\n\n" for part in parts if part)


def _choose_pattern(pool: Sequence[Example]) -> str:
    has_context = any(example.context for example in pool)
    labelled = ("Context: {context}\n" if has_context else "") + "Input: {input}\nOutput:\n{output}\n"
    if any("\n" in example.output for example in pool):
        rule = "###"
        while any(f"\n{rule}" in example.output for example in pool):
            rule += "#"
        return f"{labelled}{rule}\n"
    return labelled if has_context or any("\t" in example.output for example in pool) else Template.pattern
