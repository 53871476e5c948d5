"""A result's conditions are the data and settings that it depends on. They decide what it may be compared with."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from epr_assets import hashing
from epr_assets.methods.table import METHODS
from epr_assets.store import Manifest

Conditions = Mapping[str, Any]

SHOTS = "prompt.max_examples"
_SELECTION = "prompt.selection"

# A costly method answers fewer inputs, no answer depends on the holdout, and `rankers` repeats `lm.inference`.
_IGNORED = ("inputs", "holdout", "rankers")
_OF_EVERY_METHOD = ("pool", "evaluation", "profile", "prompt.", "lm.inference")
_TEMPLATE_NAMES = {"pattern": "template"}
_HASHES = ("pool", "evaluation_set", "revision", "file")
_OF_A_SERVED_LM = ("reading", "server.fields", "server.omit_fields", "server.reasoning_tokens", "server.revision")
"""An LM's identity holds these only where they are set, but a result without one differs from a result with it."""
_LONGEST_VALUE = 60


def conditions_of(manifest: Manifest, lm: str) -> Conditions:
    """Give what an artifact and all above it read, without what concerns the run's other inference LMs.

    A detail of a setting has a name of two words, such as `lm.scoring revision`.
    """
    read = manifest.upstream | manifest.reads
    if has_no_count(name := manifest.key.partition("/")[0]):
        read.pop(SHOTS, None)
    elif SHOTS in read and name in METHODS and METHODS[name].shots is None and not METHODS[name].same_for_all:
        # A fingerprint leaves this setting out at its default.
        read.setdefault(_SELECTION, "top")
    return {name: part for key, value in read.items() if key not in _IGNORED for name, part in _parts(key, value, lm)}


def has_no_count(method: str) -> bool:
    """Tell whether a method stands in for any count of examples, as `zero_shot` and `nearest` do."""
    return method in METHODS and METHODS[method].shots is not None and not METHODS[method].oracle


def _parts(key: str, value: Any, lm: str) -> Iterator[tuple[str, Any]]:
    if key == "lm.inference":
        yield from _details(key, next(one for one in value if one["model"] == lm))
    elif key == "tokenizers":
        yield from _details("prompt.tokenizer", next(one["tokenizer"] for one in value if one["lm"] == lm))
    elif key == "template":
        yield from ((f"prompt.{_TEMPLATE_NAMES.get(name, name)}", part) for name, part in value.items())
    elif key == "evaluation.metric":
        yield from zip((key, f"{key} file"), value, strict=False)
    elif isinstance(value, dict):
        yield from _details(key, value)
    else:
        yield key, value


def _details(key: str, model: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    if "url" in model:
        model = {**model, **{name: None for name in _OF_A_SERVED_LM if name not in model}}
    return ((key if name == "model" else f"{key} {name}", part) for name, part in model.items())


def common(conditions: Conditions) -> Conditions:
    """Keep the conditions that a table's results share: the data, the prompt's form, the inference LM, the metric."""
    shared = (name for name in conditions if name.startswith(_OF_EVERY_METHOD) and name not in (SHOTS, _SELECTION))
    return {name: conditions[name] for name in shared}


def conflicts(ours: Conditions, theirs: Conditions) -> list[str]:
    """Name the conditions that both results depend on and that differ. Results without any are like each other."""
    differing = [name for name in ours if name in theirs and ours[name] != theirs[name]]
    return [name for name in differing if " " not in name or name.partition(" ")[0] not in differing]


def telling_apart(ours: Conditions, others: Sequence[Conditions]) -> str:
    """Spell out those of our conditions that tell us from any of the others."""
    differing = {name for theirs in others for name in conflicts(ours, theirs)}
    differing |= {name for theirs in others for name in ours if name not in theirs and " " not in name}
    return ", ".join(f"{name}={_shown(name, value)}" for name, value in ours.items() if name in differing)


def _shown(name: str, value: object) -> str:
    if value is None:
        return "unset"
    if name.rpartition(" ")[2] in _HASHES:
        return str(value)[:8]
    text = repr(value) if name in ("prompt.template", "prompt.instruction") else str(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}… ({hashing.fingerprint(text)[:8]})"
