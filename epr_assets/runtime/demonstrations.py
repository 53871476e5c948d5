"""Makes an example of one assistant turn: short, masked, and with the earlier turns that explain its output."""

import re
from collections.abc import Iterator, Sequence

from epr_assets.errors import EprError
from epr_assets.runtime.chat import RECENT_TURNS, Message, Turn, clipped, read_calls, read_chat, write_turns
from epr_assets.runtime.example import HORIZON, Example, input_start, origins
from epr_assets.runtime.masking import Details, pruned
from epr_assets.runtime.words import trim

_MOST_SOURCES = 3
"""How many older turns a demonstration may keep because its output draws on them."""

_WORD = re.compile(r"\w+")
_NAME_OR_NUMBER = re.compile(r"(?<=[\w,:] )[A-Z]\w+|\b\w*\d\w*")


def own_system(instruction: str, system: str) -> list[Turn]:
    """Return what a system message says beyond the instruction, as the turn that opens a context, if it says more."""
    if system == instruction:
        return []
    extends_it = f"{system}\n".startswith(f"{instruction}\n")
    beyond = trim(system[len(instruction) :]) if extends_it else system
    return [Turn("system", beyond)] if beyond else []


def demonstration(
    turns: Sequence[Turn], reply: int, system: Sequence[Turn], details: Details | None, column: str = ""
) -> tuple[str, str, str]:
    """Return the input, output and context of the assistant's turn at `reply`. Without `details`, none is masked."""
    output, start = turns[reply].text, input_start(turns, reply)
    if reply == 1 and turns[0].role == "user" and not (system or (details and details.kinds)):
        return turns[0].text, output, column
    shown = [*system, *(turns[at] for at in _explaining(turns, start, reply)), *turns[start:reply]]
    texts = [turn.text for turn in shown]
    if details:
        texts = [pruned(text, output) if role == "tool" else text for role, text in shown]
        column, *texts, output = details.masked([column, *texts, output])
    earlier = len(shown) - (reply - start)
    # A turn is clipped after it is masked, since half of a detail would not be recognised.
    context = map(_shortened, shown[:earlier], texts)
    return "\n".join(texts[earlier:]), output, "\n".join(filter(None, [column, write_turns(context)]))


def _shortened(turn: Turn, masked: str) -> Turn:
    """Return a turn of the context with its masked text, which is clipped if it is long prose."""
    text = clipped(masked)
    if text == turn.text:
        return turn
    return Turn(turn.role, masked if turn.role in ("tool", "system") or turn.is_call else text)


def _explaining(turns: Sequence[Turn], start: int, reply: int) -> list[int]:
    """Choose the turns that search reads, and the latest ones that hold the output's other values."""
    recent = range(max(0, start - RECENT_TURNS), start)
    older = range(recent.start - 1, max(0, start - HORIZON) - 1, -1)
    if not older:
        return list(recent)
    last_call = next((at for at in range(start - 1, older.stop, -1) if turns[at].is_call), start)
    kept = [last_call] if last_call < recent.start else []
    missing = {word.lower() for word in _values(turns[reply])}
    sources = 0
    for at in (*range(recent.start, reply), *kept, *older):
        if not missing or sources == _MOST_SOURCES:
            break
        text = turns[at].text.lower()
        if any(word in text for word in missing) and (found := missing.intersection(_WORD.findall(text))):
            missing -= found
            if at < recent.start and at not in kept:
                kept, sources = [*kept, at], sources + 1
    return [*sorted(kept), *recent]


def _values(reply: Turn) -> Iterator[str]:
    """Yield the words that a reply must have taken from somewhere: its arguments, or else its names and numbers."""
    pending = [call["arguments"] for call in read_calls(reply.text)]
    if not pending:
        yield from _NAME_OR_NUMBER.findall(reply.text)
    while pending:
        if isinstance(value := pending.pop(), dict | list):
            pending += value.values() if isinstance(value, dict) else value
        else:
            yield from _WORD.findall(str(value))


def last_example(messages: Sequence[Message], scope: str, system: Sequence[Turn], mask: bool) -> Example:
    """Return the example that a log would give for a chat's last turn. `system` is what `own_system` gave."""
    turns = read_chat(messages)[1]
    reply = len(turns) - 1
    if reply < 1 or turns[reply].role != "assistant" or not turns[reply].text:
        raise EprError("The messages must end with a user's turn or a tool's result, and then the assistant's reply.")
    texts = demonstration(turns, reply, system, Details([*system, *turns]) if mask else None)
    return Example(*texts, scope=scope, origin=origins(write_turns(system), turns)[reply] if reply > 1 else "")
