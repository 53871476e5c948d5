"""Turns a log's conversations into examples, one for each assistant turn, and finds each scope's instruction and tools.

A log may hold a conversation whole, or a row for each request, with all earlier turns or a window of them. A row that
continues another gives only its new turns, and both belong to one group, which no split divides.
"""

import json
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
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

_SURE_OVERLAP = 4
"""Fewer repeated turns than this may be chance, such as a question that opens one chat and closes another."""

_MOST_BRANCHES = 3
"""Turns that go on in more ways than this are a stock phrase, such as a greeting, and link no rows."""


class Conversation(NamedTuple):
    """A row of a log."""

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
    """A file's examples, each scope's instruction and tools, and counts of all that did not become an example."""

    examples: list[Example] = field(default_factory=list)
    setups: dict[str, Setup] = field(default_factory=dict)
    """By scope. That of "" is for a request with no scope or an unknown one, and holds nothing of any one scope's."""
    left_out: Counter[str] = field(default_factory=Counter)
    """The rows and replies that give no example, by cause."""
    dropped: Counter[str] = field(default_factory=Counter)
    """What the other rows lose, such as blocks of reasoning."""
    masked: Counter[str] = field(default_factory=Counter)
    odd_lines: list[int] = field(default_factory=list)
    """The rows whose system message differs from their scope's instruction."""
    derived_tools: bool = False
    """Whether some tools had no definitions, so that plain ones were derived from their calls."""


@dataclass(slots=True, eq=False)
class _Row:
    """A conversation with its turns as text, and its link to the row that it continues."""

    logged: Conversation
    system: str
    turns: list[Turn]
    starts: list[int]
    """The position among the logged messages at which each turn begins."""
    replies: list[int]
    """The positions of the assistant's turns that answer something."""
    unlearnt: Collection[int]
    """The positions of the turns with the weight 0."""
    parent: "_Row | None" = None
    first_new: int = 0
    """Turns before this position are given by another row."""

    def ending(self, at: int, length: int = _OVERLAP) -> int:
        """Hash the turns that end at a position."""
        return hash((self.logged.scope, *self.turns[max(0, at + 1 - length) : at + 1]))

    def opening(self, at: int) -> int:
        """Hash all the turns up to a position."""
        return self.ending(at, at + 1)

    def continues(self, other: "_Row", reply: int) -> bool:
        """Tell whether the turns before this row's `reply` are the end of the other row's last request."""
        last = other.replies[-1]
        if other is self or other.turns[max(0, last - reply) : last] != self.turns[:reply]:
            return False
        if reply == last or reply + 1 >= _SURE_OVERLAP:
            return True
        # A sliding window moves on by one user turn a row.
        return sum(turn.role == "user" for turn in self.turns[reply:]) <= 1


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
    systems = {row: own for row in rows if (own := own_system(instructions[row.logged.scope], row.system))}
    log.odd_lines = [row.logged.line for row in systems]
    made: dict[_Row, list[Example]] = {}
    for group, members in _groups(rows):
        said: list[Turn] = []
        for row in members:
            said += [Turn("user", row.logged.context)] if row.logged.context else []
            said += [*systems.get(row, ()), *row.turns]
        details = Details(said) if mask else None
        if details and details.kinds:
            log.masked.update(details.kinds.values())
        for row in members:
            made[row] = list(_examples(row, group, systems.get(row, ()), details, tools, log))
    log.examples = [example for row in rows for example in made[row]]
    by_scope = _tools(rows, tools, log)
    log.setups = {scope: Setup(instructions[scope], by_scope[scope]) for scope in sorted(instructions)}
    return log


def _read_rows(conversations: Iterable[Conversation], left_out: Counter[str]) -> Iterator[_Row]:
    # With a row for each request, a message is in many rows. All of them share one copy.
    known: dict[str, Message] = {}
    for logged, tools, scope, context, line in conversations:
        messages, weightless = [], []
        for at, message in enumerate(logged):
            if "weight" in message:
                weightless += [at] if message["weight"] == 0 else []
                message = {key: value for key, value in message.items() if key != "weight"}
            content = message.get("content")
            same = known.setdefault(content if content and isinstance(content, str) else str(message), message)
            messages.append(same if same == message else message)
        system, turns, starts = read_chat(messages)
        replies = [at for at, turn in enumerate(turns) if turn.role == "assistant" and turn.text]
        if replies in ([], [0]):
            left_out["with no input" if replies else "with no reply"] += 1
            continue
        unlearnt = {bisect_right(starts, at) - 1 for at in weightless} if weightless else ()
        answers = replies if replies[0] else replies[1:]
        yield _Row(Conversation(messages, tools, scope, context, line), system, turns, starts, answers, unlearnt)


def _groups(rows: Sequence[_Row]) -> Iterator[tuple[str, list[_Row]]]:
    """Yield each conversation's rows under its name, which is a hash of how it opens. A lone exchange has no name."""
    longer = [row for row in rows if row.replies[-1] > 1]
    if longer:
        # Of several rows that another may continue, the first is taken, so their order must not be the file's.
        _link(sorted(rows, key=lambda row: row.turns), longer)
    parents, stock = {row.parent for row in longer}, _stock_openings(longer)
    names: dict[_Row, str] = {}
    groups = defaultdict[str, list[_Row]](list)
    for row in rows:
        if row.replies[-1] == 1 and row not in parents:
            yield "", [row]
            continue
        # Follow the parents to the conversation's first row, or to one that has its name. Links may form a circle.
        first, chain = row, {row}
        while first not in names and first.parent and first.parent not in chain:
            first = first.parent
            chain.add(first)
        if first not in names:
            end = next((at for at in first.replies if first.opening(at) not in stock), first.replies[-1])
            names[first] = origins(first.logged.scope, first.turns[: end + 1])[-1]
        names |= dict.fromkeys(chain, names[first])
        groups[names[row]].append(row)
    yield from groups.items()


def _stock_openings(rows: Sequence[_Row]) -> set[int]:
    """Return the hashes of the openings, such as greetings, after which the rows go on in many ways."""
    stock: set[int] = set()
    for step in range(_OVERLAP):
        rows = [row for row in rows if len(row.replies) > step + 1]
        branches = defaultdict[int, set[int]](set)
        for row in rows:
            branches[row.opening(row.replies[step])].add(row.ending(row.replies[step + 1]))
        stock |= {opening for opening, following in branches.items() if len(following) > _MOST_BRANCHES}
        rows = [row for row in rows if row.opening(row.replies[step]) in stock]
    return stock


def _link(rows: Sequence[_Row], longer: Sequence[_Row]) -> None:
    """Set `first_new` on each longer row that continues another, and `parent` unless a stock phrase links them."""
    ends = defaultdict[int, list[_Row]](list)
    last_turns: set[Turn] = set()
    for row in rows:
        last = row.replies[-1]
        last_turns.update(row.turns[last - 1 : last + 1])
        for length in range(1, min(_OVERLAP, last + 1) + 1):
            ends[row.ending(last, length)].append(row)
        # Where a reply was corrected, the next row still holds the old one, so only their requests agree.
        if last not in row.unlearnt:
            ends[row.ending(last - 1)].append(row)
    links = defaultdict[int, list[tuple[_Row, _Row]]](list)
    for row in longer:
        for reply, ending in _earlier_endings(row, last_turns):
            if parent := next((other for other in ends.get(ending, ()) if row.continues(other, reply)), None):
                row.first_new = reply + 1
                links[ending].append((row, parent))
                break
    for ending, pairs in links.items():
        candidates = {row.ending(row.replies[-1]) for row in ends[ending]}
        branches = {tuple(row.turns[row.first_new : row.first_new + 2]) for row, _ in pairs}
        if max(len(candidates), len(branches)) <= _MOST_BRANCHES:
            for row, parent in pairs:
                row.parent = parent


def _earlier_endings(row: _Row, last_turns: Collection[Turn]) -> Iterator[tuple[int, int]]:
    """Yield the replies in a row's history, latest first, each with the hashes by which another row may end there."""
    opens_with_reply = row.turns[0].role == "assistant"
    for reply in [*reversed(row.replies[:-1]), *([0] if opens_with_reply else [])]:
        for at in (reply, reply - 1):
            if at >= 0 and row.turns[at] in last_turns:
                yield reply, row.ending(at)


def _examples(
    row: _Row,
    group: str,
    system: Sequence[Turn],
    details: Details | None,
    given_tools: Sequence[Tool] | None,
    log: Log,
) -> Iterator[Example]:
    """Yield an example for each of a row's assistant turns, or count in `log` why it gives none."""
    messages, tools, scope, column, line = row.logged
    tools = tools if given_tools is None else None
    lead = f"{column}\n{write_turns(system)}".strip("\n") if system else column
    hashes = origins(lead, row.turns) if row.replies[-1] > 1 else []
    shift = 0
    if column and hashes:
        # A chat request has no place for a context but its system message.
        opening = len(list(takewhile(lambda message: message["role"] in INSTRUCTING_ROLES, messages)))
        messages = [{"role": "system", "content": f"{row.system}\n\n{column}".strip()}, *messages[opening:]]
        shift = 1 - opening
    for at, (role, text) in enumerate(row.turns):
        # Whoever gave a turn the weight 0 has counted it, under its cause.
        if role != "assistant" or at in row.unlearnt:
            continue
        if at < row.first_new:
            log.dropped["replies in a row's history that another row gives or corrects"] += 1
        elif not (text and at and row.turns[at - 1].text):
            log.left_out["with no input" if text else "with no reply"] += 1
        else:
            yield Example(
                *demonstration(row.turns, at, system, details, column),
                scope=scope,
                group=group,
                line=line,
                origin=hashes[at] if at > 1 else "",
                request=Request(messages, row.starts[at] + shift, tools, lead, text),
            )


def _instructions(rows: Sequence[_Row]) -> dict[str, str]:
    """Return each scope's instruction. That of "" is the shared rows', or else one that all of several scopes have."""
    systems = defaultdict[str, Counter[str]](Counter)
    for row in rows:
        systems[row.logged.scope][row.system] += 1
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
    """Return each scope's tools: its rows', as its commonest list defines them, and the shared rows'.

    A log in which no output is a call has none.
    """
    calls = defaultdict[str, list[str]](list)
    for example in log.examples:
        if Turn("assistant", example.output).is_call:
            calls[example.scope].append(example.output)
    if given is not None or not calls:
        return defaultdict(lambda: given if given and calls else ())
    distinct = {id(row.logged.tools): row.logged.tools for row in rows}
    spelled = {key: json.dumps(tools or []) for key, tools in distinct.items()}
    lists = defaultdict[str, Counter[str]](Counter)
    for row in rows:
        lists[row.logged.scope][spelled[id(row.logged.tools)]] += 1
    own: dict[str, list[Tool]] = {}
    for scope, counts in lists.items():
        own[scope] = merge_tools(json.loads(text) for _, text in sorted((-n, text) for text, n in counts.items()))
        if calls[scope] and not own[scope]:
            own[scope] = derive_tools(call for output in set(calls[scope]) for call in read_calls(output))
            log.derived_tools = True
    common = [tool for tool in own[min(own)] if all(tool in tools for tools in own.values())] if len(own) > 1 else []
    shared = own.get("", common)
    return {"": shared} | {scope: merge_tools([tools, shared]) for scope, tools in own.items()}
