"""`epr add` tells what it found in a dataset's files, so that the user can check how they were read."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from epr_assets.data.conversations import Log
from epr_assets.data.dataset import Split
from epr_assets.data.own import OwnDataset
from epr_assets.data.reading import ExampleFile, counted
from epr_assets.data.splits import FEWEST_GROUPS, cut_dev, group_of
from epr_assets.data.tables.columns import listed
from epr_assets.runtime.chat import OMITTED, Turn, read_calls, tool_names
from epr_assets.runtime.example import Example
from epr_assets.runtime.template import Template

OPENAI_MAX_TOOLS = 128
OPENAI_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
SHOWN_CHARACTERS = 300
_SMALL_LOG = 10_000
_DETAILS = {"email": "e-mail addresses", "phone": "phone numbers", "card": "card numbers", "date": "birth dates"}


def describe(
    dataset: OwnDataset, splits: Sequence[Split], chosen: Mapping[str, object], settings: Mapping[str, object]
) -> Iterator[str]:
    """Yield the lines of the summary. `chosen` has the column of each role, and `settings` what epr.toml sets."""
    files = [dataset.file(split) for split in splits]
    yield from (f"{split}: {file.describe()}" for split, file in zip(splits, files, strict=True))
    yield "Columns: " + ", ".join(f"{role} = {column!r}" for role, column in chosen.items())
    if unused := dict.fromkeys(name for file in files for name in file.unused_columns):
        yield f"Unused columns: {listed(unused)}"
    if isinstance(chosen.get("input"), int):
        yield "Read with no header, so the first row is an example."
    yield from _verdicts(files[0])
    if dropped := sum((file.log.dropped for file in files), Counter[str]()):
        yield f"Not learnt from the rows: {counted(dropped)}"
    yield from _conversations(files[0].log)
    yield from _instructions(dataset, overruled="prompt.instruction" in settings)
    yield from _tools(files)
    if "scope" in chosen:
        yield _scopes(files[0])
    train = files[0].examples
    yield f"Repeated training rows, which count once: {len(train) - len(set(train)):,}"
    if "dev" in splits:
        asked = {(example.input, example.context) for example in train}
        seen = sum((example.input, example.context) in asked for example in dataset.file("dev").examples)
        yield f"Dev rows whose input is also in train: {seen:,}"
    else:
        yield f"{_dev(train)}. Give your own with --dev FILE."
    template = Template.suited_to(train, str(settings.get("prompt.template", "")), "", numbered_steps=False)
    yield f"Template: {template.pattern!r}"
    unshown = sum(bool(example.context) for file in files for example in file.examples)
    if unshown and "{context}" not in template.pattern:
        yield f"This template hides the context of {unshown:,} rows. Put {{context}} in prompt.template."


def show_examples(file: ExampleFile) -> Iterator[str]:
    """Show the first example and another that differs from it in kind, so that a misreading is seen at once."""
    first, *others = file.examples[:1000]

    def difference(other: Example) -> tuple[bool, ...]:
        is_other_kind = bool(read_calls(other.output)) != bool(read_calls(first.output))
        return is_other_kind, OMITTED not in other.input, other.output != first.output

    for example in (first, max(others, key=difference)):
        yield f"Example from line {example.line}, as it was read:"
        for part in ("scope", "context", "input", "output"):
            if text := getattr(example, part):
                yield f"  {part + ':':8} {_shortened(text)}"


def _shortened(text: str) -> str:
    """Keep both ends of a long text, and escape line breaks and whatever else would act on a terminal."""
    half = SHOWN_CHARACTERS // 2
    text = text if len(text) <= SHOWN_CHARACTERS else f"{text[:half]} ... {text[-half:]}"
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def _dev(train: Sequence[Example]) -> str:
    """The hash gives a tenth only on average, so a small log's dev split can be a single conversation."""
    if len(train) > _SMALL_LOG:
        return "Dev: about a tenth of the rows, chosen by a hash"
    _, dev = cut_dev(train)
    groups = len(set(map(group_of, dev)))
    independent = f" ({groups:,} independent)" if groups < len(dev) else ""
    few = ", which is too few to compare methods" if groups < FEWEST_GROUPS else ""
    return f"Dev examples, cut from train by a hash: {len(dev):,}{independent}{few}"


def _verdicts(file: ExampleFile) -> Iterator[str]:
    verdicts = file.reading.verdicts
    for column, bad in verdicts.bad.items():
        yield f"Verdicts under {column!r}: " + (
            f"a reply with {listed(sorted(bad))} is left out" if bad else "none is bad"
        )
    if verdicts.correction:
        yield f"Corrections under {verdicts.correction!r} replace the reply"


def _conversations(log: Log) -> Iterator[str]:
    if turns := [example for example in log.examples if example.group]:
        groups = len({example.group for example in turns})
        calls = sum(Turn("assistant", example.output).is_call for example in turns)
        yield f"Longer conversations: {groups:,}, which give {len(turns):,} examples ({calls:,} calls)"
    if log.odd_lines:
        lines = ", ".join(map(str, log.odd_lines[:5])) + (", ..." if len(log.odd_lines) > 5 else "")
        yield f"Rows with a system message of their own, which they keep: {len(log.odd_lines):,} (line {lines})"
    if log.masked:
        counts = counted({name: log.masked[kind] for kind, name in _DETAILS.items() if log.masked[kind]})
        yield f"Masked in the examples: {counts}. Names, postal addresses and ids are not masked."


def _instructions(dataset: OwnDataset, overruled: bool) -> Iterator[str]:
    instructions = list(dict.fromkeys(setup.instruction for setup in dataset.setups.values() if setup.instruction))
    if not instructions:
        return
    shown = repr(instructions[0][:80]) + ("..." if len(instructions[0]) > 80 else "")
    if overruled:
        yield f"The system message, which your prompt.instruction replaces: {shown}"
    elif len(instructions) > 1:
        yield f"Instructions, from each scope's own system message: {len(instructions):,}, such as {shown}"
    else:
        yield f"Instruction, from the system message: {shown}"


def _tools(files: Sequence[ExampleFile]) -> Iterator[str]:
    log = files[0].log
    by_scope = {scope: tool_names(setup.tools) for scope, setup in log.setups.items()}
    if not (defined := set().union(*by_scope.values())):
        if files[0].reading.tools or any(one.request and one.request.tools for one in log.examples):
            yield "Tools: none is used, because no training row's output is a call."
        return
    if log.derived_tools:
        yield f"Tools: {len(defined):,}, derived from the calls, with no descriptions. Give your own with --tools FILE."
    else:
        apart = any(names != defined for scope, names in by_scope.items() if scope)
        yield f"Tools: {len(defined):,}" + (", of which each scope gets only its own" if apart else "")
    if max(map(len, by_scope.values())) > OPENAI_MAX_TOOLS:
        yield f"OpenAI's API takes at most {OPENAI_MAX_TOOLS} tools. Choose some with --tools FILE."
    if odd := sorted(name for name in defined if not OPENAI_NAME.fullmatch(name)):
        yield f"OpenAI's API takes names of up to 64 letters, digits, '_' and '-', so it would refuse {listed(odd)}."
    rows, missing = 0, set[str]()
    for output, count in Counter(example.output for file in files for example in file.examples).items():
        if names := {call["name"] for call in read_calls(output)} - defined:
            rows += count
            missing |= names
    if missing:
        yield f"Rows that call a tool which is not defined: {rows:,} ({listed(sorted(missing))})"


def _scopes(file: ExampleFile) -> str:
    sizes = Counter(example.scope for example in file.examples)
    shared = sizes.pop("", 0)
    ends = sorted({min(sizes.values()), max(sizes.values())}) if sizes else []
    span = f", of {' to '.join(f'{end:,}' for end in ends)} examples each" if ends else ""
    return f"Scopes: {len(sizes):,}{span}. Shared examples, which every scope sees: {shared:,}"
