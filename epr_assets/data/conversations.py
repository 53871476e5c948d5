"""Turns a log's conversations into examples, one for each assistant turn, and finds each scope's instruction and tools.

A log may hold a conversation whole, or a row for each request, with all earlier turns or a window of them. A row that
continues another gives only its new turns, and both belong to one group, which no split divides.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any, NamedTuple

from epr_assets.data.tools import derive_tools, merge_tools
from epr_assets.runtime.chat import INSTRUCTING_ROLES, Message, Tool, Turn, read_calls, read_chat, write_turns
from epr_assets.runtime.demonstrations import demonstration, own_system
from epr_assets.runtime.example import Example, Request, origins
from epr_assets.runtime.masking import Details
from epr_assets.runtime.template import Template

_USUAL_SHARE = 0.75
"""The instruction is the lines with which this share of a scope's system messages begin."""

_OVERLAP = 8
"""A row continues another if it repeats that row's last turns: this many, or all of them that its window holds."""

_MOST_BRANCHES = 3
"""Turns that go on in more ways than this are a stock phrase, such as a greeting, and link no rows."""

_DETAILS = {"email": "e-mail addresses", "phone": "phone numbers", "card": "card numbers", "date": "birth dates"}


@dataclass(frozen=True)
class Conversation:
    turns: Sequence[Message]
    """In OpenAI's format, with any system turns. An assistant's turn with `"weight": 0` is context, but no example."""
    tools: Sequence[Tool] | None = None
    """None if the row names none. Rows with equal lists should share one."""
    scope: str = ""
    context: str = ""
    line: int = 0


class Setup(NamedTuple):
    """What goes with every request of a scope."""

    instruction: str = ""
    tools: Sequence[Tool] = ()


def with_setups(template: Template, setups: Mapping[str, Setup]) -> Template:
    """Return the template with each scope's instruction and tools, in the form that it has once saved and loaded."""
    own: dict[str, dict[str, Any]] = {
        scope: one._asdict() | {"tools": list(one.tools)} for scope, one in setups.items()
    }
    return replace(template, scopes={scope: one for scope, one in own.items() if one != own[""]}, **own[""])


@dataclass
class Log:
    examples: list[Example] = field(default_factory=list)
    setups: dict[str, Setup] = field(default_factory=dict)
    """By scope. That of "" is for a request with no scope or an unknown one, and holds nothing of any one scope's."""
    left_out: Counter[str] = field(default_factory=Counter)
    masked: Counter[str] = field(default_factory=Counter)
    odd_lines: list[int] = field(default_factory=list)
    """The rows whose system message says something else than their scope's instruction."""
    derived_tools: bool = False
    """Whether some tools had no definitions, so that plain ones were derived from their calls."""

    def describe(self) -> Iterator[str]:
        """Yield what `epr add` says of the conversations."""
        if groups := {example.group for example in self.examples} - {""}:
            turns = sum(bool(example.group) for example in self.examples)
            calls = sum(Turn("assistant", example.output).is_call for example in self.examples if example.group)
            yield f"Longer conversations: {len(groups):,}, which give {turns:,} examples ({calls:,} calls)"
        if self.odd_lines:
            lines = ", ".join(map(str, self.odd_lines[:5])) + (", ..." if len(self.odd_lines) > 5 else "")
            yield f"Rows with a system message of their own, which they keep: {len(self.odd_lines):,} (line {lines})"
        if self.masked:
            counts = ", ".join(f"{self.masked[kind]:,} {name}" for kind, name in _DETAILS.items() if self.masked[kind])
            yield f"Masked in the examples: {counts}. Names, postal addresses and ids are not masked."


@dataclass(slots=True, eq=False)
class _Row:
    conversation: Conversation
    messages: list[Message]
    system: str
    turns: list[Turn]
    starts: list[int]
    replies: list[int]
    """The positions of the assistant's turns that answer something."""
    unlearnt: set[int]
    parent: "_Row | None" = None
    first_new: int = 0
    """Turns before this position are given by the parent."""

    def ending(self, at: int, length: int = _OVERLAP) -> int:
        """Hash the turns that end at a position."""
        return hash((self.conversation.scope, *self.turns[max(0, at + 1 - length) : at + 1]))

    def has_asked(self, turns: Sequence[Turn]) -> bool:
        """Tell whether the request for the row's last reply ends with these turns."""
        return self.turns[max(0, self.replies[-1] - len(turns)) : self.replies[-1]] == turns


def read_log(
    conversations: Iterable[Conversation],
    mask: bool = True,
    tools: Sequence[Tool] | None = None,
    training: Log | None = None,
) -> Log:
    """Return the examples in the rows' order. `tools` replace the rows' own. A dev file takes `training`'s setups."""
    log = Log()
    rows = list(_read_rows(conversations, log.left_out))
    instructions = _instructions(rows)
    if training:
        instructions = {scope: training.setups.get(scope, training.setups[""]).instruction for scope in instructions}
    systems = {row: own_system(instructions[row.conversation.scope], row.system) for row in rows}
    log.odd_lines = [row.conversation.line for row in rows if systems[row]]
    made: dict[_Row, list[Example]] = {}
    for group, members in _groups(rows):
        said = (turn for row in members for turn in (Turn("user", row.conversation.context), *systems[row], *row.turns))
        details = Details(said) if mask else None
        if details and details.kinds:
            log.masked.update(details.kinds.values())
        for row in members:
            made[row] = list(_examples(row, group, systems[row], details, tools, log.left_out))
    log.examples = [example for row in rows for example in made[row]]
    by_scope = _tools(rows, tools, log)
    log.setups = {scope: Setup(instructions[scope], by_scope[scope]) for scope in sorted(instructions)}
    return log


def _read_rows(conversations: Iterable[Conversation], left_out: Counter[str]) -> Iterator[_Row]:
    # With a row for each request, a turn is in many rows. All of them share one copy.
    known_turns: dict[Turn, Turn] = {}
    known_messages: dict[object, Message] = {}
    for conversation in conversations:
        system, turns, starts = read_chat(conversation.turns)
        replies = [at for at, turn in enumerate(turns) if turn.role == "assistant" and turn.text]
        if not (answers := [at for at in replies if at]):
            left_out["with no input" if replies else "with no reply"] += 1
            continue
        messages, unlearnt = list(conversation.turns), set()
        for at, message in enumerate(messages):
            if "weight" in message:
                unlearnt |= {sum(start <= at for start in starts) - 1} if message["weight"] == 0 else set()
                message = {key: value for key, value in message.items() if key != "weight"}
            key = content if isinstance(content := message.get("content"), str) else str(message)
            messages[at] = known if (known := known_messages.setdefault(key, message)) == message else message
        bare = Conversation((), conversation.tools, conversation.scope, conversation.context, conversation.line)
        yield _Row(bare, messages, system, [known_turns.setdefault(t, t) for t in turns], starts, answers, unlearnt)


def _groups(rows: Sequence[_Row]) -> Iterator[tuple[str, list[_Row]]]:
    """Yield each conversation's rows under its name, which is a hash of how it opens. A lone exchange has no name."""
    longer = [row for row in rows if row.replies[-1] > 1]
    if longer:
        # Of several rows that another may continue, the first is taken, so their order must not be the file's.
        _link(sorted(rows, key=lambda row: row.turns), longer)
    parents = {row.parent for row in longer}
    openings = defaultdict[int, set[int]](set)
    for row in longer:
        for reply, following in zip(row.replies[:_OVERLAP], row.replies[1:], strict=False):
            openings[row.ending(reply, reply + 1)].add(row.ending(following))
    names: dict[_Row, str] = {}
    groups = defaultdict[str, list[_Row]](list)
    for row in rows:
        if row.replies[-1] == 1 and row not in parents:
            yield "", [row]
            continue
        chain = {row: None}
        while (first := next(reversed(chain))) not in names and first.parent and first.parent not in chain:
            chain[first.parent] = None
        if first not in names:
            own = (at for at in first.replies if len(openings.get(first.ending(at, at + 1), ())) <= _MOST_BRANCHES)
            names[first] = origins(first.conversation.scope, first.turns[: next(own, first.replies[-1]) + 1])[-1]
        names |= dict.fromkeys(chain, names[first])
        groups[names[row]].append(row)
    yield from groups.items()


def _link(rows: Sequence[_Row], longer: Sequence[_Row]) -> None:
    """Find for each row the latest of its replies with which another row ends."""
    ends = defaultdict[int, list[_Row]](list)
    for row in rows:
        for length in range(1, min(_OVERLAP, row.replies[-1] + 1) + 1):
            ends[row.ending(row.replies[-1], length)].append(row)
        # Where a reply was corrected, the next row still holds the old one, so only their requests agree.
        ends[row.ending(row.replies[-1] - 1)].append(row)
    links = defaultdict[int, list[tuple[_Row, _Row]]](list)
    for row in longer:
        earlier = [*reversed(row.replies[:-1]), *([0] if row.turns[0].role == "assistant" else [])]
        endings = ((reply, row.ending(at)) for reply in earlier for at in (reply, reply - 1) if at >= 0)
        for reply, ending in (pair for pair in endings if pair[1] in ends):
            if parent := next((one for one in ends[ending] if one.has_asked(row.turns[:reply])), None):
                row.first_new = reply + 1
                links[ending].append((row, parent))
                break
    for ending, pairs in links.items():
        candidates = {row.ending(row.replies[-1]) for row in ends[ending]}
        branches = {tuple(row.turns[row.first_new :][:2]) for row, _ in pairs}
        if max(len(candidates), len(branches)) <= _MOST_BRANCHES:
            for row, parent in pairs:
                row.parent = parent


def _examples(
    row: _Row,
    group: str,
    system: list[Turn],
    details: Details | None,
    given_tools: Sequence[Tool] | None,
    left_out: Counter[str],
) -> Iterator[Example]:
    conversation, messages, shift = row.conversation, row.messages, 0
    scope, column = conversation.scope, conversation.context
    lead = f"{column}\n{write_turns(system)}".strip("\n") if system else column
    hashes = origins(lead, row.turns) if row.replies[-1] > 1 else []
    if column and hashes:
        # A chat request has no place for a context but its system message.
        opening = len(list(takewhile(lambda message: message["role"] in INSTRUCTING_ROLES, messages)))
        messages = [{"role": "system", "content": f"{row.system}\n\n{column}".strip()}, *messages[opening:]]
        shift = 1 - opening
    for reply in row.replies:
        if reply < row.first_new:
            continue
        if reply in row.unlearnt or not row.turns[reply - 1].text:
            left_out["not to be learnt" if reply in row.unlearnt else "with no input"] += 1
            continue
        tools = conversation.tools if given_tools is None else None
        yield Example(
            *demonstration(row.turns, reply, system, details, column),
            scope=scope,
            group=group,
            line=conversation.line,
            origin=hashes[reply] if reply > 1 else "",
            request=Request(messages, row.starts[reply] + shift, tools, lead, row.turns[reply].text),
        )


def _instructions(rows: Sequence[_Row]) -> dict[str, str]:
    """A request without a scope gets the shared rows' instruction, or else one that all of several scopes have."""
    systems = defaultdict[str, Counter[str]](Counter)
    for row in rows:
        systems[row.conversation.scope][row.system] += 1
    found = {scope: usual_opening(counts) for scope, counts in systems.items()}
    distinct = set(found.values())
    return {"": distinct.pop() if len(found) > 1 and len(distinct) == 1 else ""} | found


def usual_opening(systems: Mapping[str, int]) -> str:
    """Return the lines with which most system messages begin, given how many rows have each."""
    needed, shared = _USUAL_SHARE * sum(systems.values()), list[str]()
    left = [(system.split("\n"), count) for system, count in systems.items()]
    while True:
        following, at = Counter[str](), len(shared)
        for lines, count in left:
            following.update(dict.fromkeys(lines[at : at + 1], count))
        if not following or (commonest := following.most_common(1)[0])[1] < needed:
            return "\n".join(shared).rstrip()
        shared.append(commonest[0])
        left = [(lines, count) for lines, count in left if lines[at : at + 1] == shared[-1:]]


def _tools(rows: Sequence[_Row], given: Sequence[Tool] | None, log: Log) -> Mapping[str, Sequence[Tool]]:
    """A scope has its rows' tools, as its commonest list defines them, and the shared rows'. No calls, no tools."""
    calls = defaultdict[str, list[str]](list)
    for example in log.examples:
        if Turn("assistant", example.output).is_call:
            calls[example.scope].append(example.output)
    if given is not None or not calls:
        return defaultdict(lambda: given if given and calls else ())
    distinct = {id(row.conversation.tools): row.conversation.tools for row in rows}
    spelled = {key: json.dumps(tools or []) for key, tools in distinct.items()}
    lists = defaultdict[str, Counter[str]](Counter)
    for row in rows:
        lists[row.conversation.scope][spelled[id(row.conversation.tools)]] += 1
    own: dict[str, list[Tool]] = {}
    for scope, counts in lists.items():
        own[scope] = merge_tools(json.loads(text) for _, text in sorted((-n, text) for text, n in counts.items()))
        if calls[scope] and not own[scope]:
            own[scope] = derive_tools(call for output in set(calls[scope]) for call in read_calls(output))
            log.derived_tools = True
    common = [tool for tool in own[min(own)] if all(tool in tools for tools in own.values())] if len(own) > 1 else []
    shared = own.get("", common)
    return {"": shared} | {scope: merge_tools([tools, shared]) for scope, tools in own.items()}
