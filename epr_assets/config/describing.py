"""`epr add` tells what it found in a dataset's files, so that the user can check how they were read."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from epr_assets.data.dataset import Split
from epr_assets.data.own import OwnDataset
from epr_assets.data.tables.columns import listed
from epr_assets.runtime.chat import read_calls
from epr_assets.runtime.template import Template

OPENAI_MAX_TOOLS = 128
OPENAI_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


def describe(
    dataset: OwnDataset, splits: Sequence[Split], chosen: Mapping[str, str | int], settings: Mapping[str, object]
) -> Iterator[str]:
    yield from (f"{split}: {dataset.file(split).describe()}" for split in splits)
    yield "Columns: " + ", ".join(f"{role} = {column!r}" for role, column in chosen.items())
    if unused := dict.fromkeys(name for split in splits for name in dataset.file(split).unused_columns):
        yield f"Unused columns: {listed(unused)}"
    if isinstance(chosen.get("input"), int):
        first = dataset.file("train").examples[0]
        yield f"Read with no header, so the first example is {listed([first.input, first.output])}"
    yield from _chats(dataset, splits, overruled="prompt.instruction" in settings)
    yield from _tools(dataset, splits)
    if "scope" in chosen:
        yield _scopes(dataset)
    train, dev = dataset.rows("train").examples, dataset.rows("dev").examples
    if "dev" not in splits:
        yield f"Split by a hash of the input: {len(train):,} train, {len(dev):,} dev"
    inputs = {example.input for example in train}
    yield f"Repeated training rows, which count once: {len(train) - len(set(train)):,}"
    yield f"Dev rows whose input is also in train: {sum(example.input in inputs for example in dev):,}"
    template = Template.suited_to(train, str(settings.get("prompt.template", "")), "", numbered_steps=False)
    yield f"Template: {template.pattern!r}"
    unshown = sum(bool(example.context) for split in splits for example in dataset.file(split).examples)
    if unshown and "{context}" not in template.pattern:
        yield f"This template hides the context of {unshown:,} rows. Put {{context}} in prompt.template."


def _chats(dataset: OwnDataset, splits: Sequence[Split], overruled: bool) -> Iterator[str]:
    chats = [chat for split in splits if (log := dataset.file(split).log) for chat in log.conversations]
    if instruction := dataset.instruction:
        shown = repr(instruction[:80]) + ("..." if len(instruction) > 80 else "")
        yield (
            f"The system message, which your prompt.instruction replaces: {shown}"
            if overruled
            else (f"Instruction, from the system message: {shown}")
        )
    if own := sum(dataset.file(split).own_systems for split in splits):
        yield f"Rows whose system message is not shared by all, and so is kept in their context: {own:,}"
    if longer := sum(chat.has_earlier_turns for chat in chats):
        yield f"Chats with earlier turns, which are the context of their last answered request: {longer:,}"


def _tools(dataset: OwnDataset, splits: Sequence[Split]) -> Iterator[str]:
    tools, lists = dataset.tools, dataset.tool_lists
    if not tools:
        if lists:
            yield "Tools: none is used, because no training row's output is a call."
        return
    if not lists:
        yield f"Tools: {len(tools):,}, derived from the calls, with no descriptions. Give your own with --tools FILE."
    elif any(other != lists[0] for other in lists):
        yield f"Tools: {len(tools):,}. The rows differ in theirs, and every request is given all of them."
    else:
        yield f"Tools: {len(tools):,}"
    if len(tools) > OPENAI_MAX_TOOLS:
        yield f"OpenAI's API takes at most {OPENAI_MAX_TOOLS} tools. Choose some with --tools FILE."
    defined = {tool["function"]["name"] for tool in tools}
    if odd := sorted(name for name in defined if not OPENAI_NAME.fullmatch(name)):
        yield f"OpenAI's API takes names of up to 64 letters, digits, '_' and '-', so it would refuse {listed(odd)}."
    outputs = (example.output for split in splits for example in dataset.file(split).examples)
    missing = [names for output in outputs if (names := {call["name"] for call in read_calls(output)} - defined)]
    if missing:
        yield f"Rows that call a tool which is not defined: {len(missing):,} ({listed(sorted(set().union(*missing)))})"


def _scopes(dataset: OwnDataset) -> str:
    sizes = Counter(example.scope for example in dataset.file("train").examples)
    shared = sizes.pop("", 0)
    span = f", of {min(sizes.values()):,} to {max(sizes.values()):,} rows each" if sizes else ""
    return f"Scopes: {len(sizes):,}{span}. Rows with none, which every scope sees: {shared:,}"
