"""A result's conditions are the data and settings that it depends on. They decide what it may be compared with."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from epr_assets import hashing
from epr_assets.methods.table import METHODS
from epr_assets.store import Manifest

Conditions = Mapping[str, Any]

SHOTS = "prompt.max_examples"

# These set how many inputs are answered, or name rows on which no answer depends. `rankers` repeats `lm.inference`.
_IGNORED = ("inputs", "evaluation.costly_size", "holdout", "training_file", "rankers")
_OF_EVERY_METHOD = ("pool", "evaluation", "profile", "prompt.", "lm.inference")
_HASHES = ("pool", "evaluation_set", "calibration", "scopes", "revision", "file")
_TEMPLATE_SETTINGS = {"pattern": "prompt.template", "instruction": "prompt.instruction"}
_LONGEST_VALUE = 60


def conditions_of(manifest: Manifest, lm: str) -> Conditions:
    """Return all that an artifact and its upstream steps read, but for what concerns other inference LMs than `lm`.

    A detail of a setting has a name of two words, such as `lm.scoring revision`.
    """
    read = manifest.upstream | manifest.reads
    if has_no_count(manifest.key.partition("/")[0]):
        read.pop(SHOTS, None)
    return {name: part for key, value in read.items() if key not in _IGNORED for name, part in _parts(key, value, lm)}


def has_no_count(method: str) -> bool:
    """Tell whether a method is compared with any count of examples, as `zero_shot` and `nearest` are."""
    return method in METHODS and METHODS[method].shots is not None and not METHODS[method].oracle


def _parts(key: str, value: Any, lm: str) -> Iterator[tuple[str, Any]]:
    if key == "lm.inference":
        value = next((one for one in value if one["model"] == lm), value[0])
    elif key == "tokenizers":
        key, value = "prompt.tokenizer", next((one for one in value if one["lm"] == lm), value[0])["tokenizer"]
    if key == "template":
        yield from ((_TEMPLATE_SETTINGS.get(name, f"prompt.template {name}"), part) for name, part in value.items())
    elif key == "evaluation.metric":
        yield from zip((key, f"{key} file"), value, strict=False)
    elif isinstance(value, dict):
        yield from ((key if name == "model" else f"{key} {name}", part) for name, part in value.items())
    else:
        yield key, value


def common(conditions: Conditions) -> Conditions:
    """Keep the conditions that a table's results share: the data, the prompt's form, the inference LM, the metric."""
    return {name: value for name, value in conditions.items() if name.startswith(_OF_EVERY_METHOD) and name != SHOTS}


def conflicts(ours: Conditions, theirs: Conditions) -> list[str]:
    """Name the conditions that both results depend on and that differ. Results without any are alike.

    A detail, such as a model's revision, is named only where its setting is the same.
    """
    differing = []
    for name in {**ours, **theirs}:
        setting = name.partition(" ")[0]
        if setting not in ours or setting not in theirs or ours.get(name) == theirs.get(name):
            continue
        if name == setting or ours[setting] == theirs[setting]:
            differing.append(name)
    return differing


def telling_apart(ours: Conditions, others: Sequence[Conditions]) -> str:
    """Spell out those of our conditions that tell us from any of the others."""
    differing = [name for theirs in others for name in conflicts(ours, theirs)]
    differing += [name for theirs in others for name in ours if name not in theirs and " " not in name]
    return spelled_out(ours, [name for name in dict.fromkeys([*ours, *differing]) if name in differing])


def spelled_out(conditions: Conditions, names: Sequence[str]) -> str:
    return ", ".join(f"{name}={_shown(name, conditions.get(name))}" for name in names)


def _shown(name: str, value: object) -> str:
    if value is None:
        return "unset"
    if name.rpartition(" ")[2] in _HASHES:
        return str(value)[:8]
    text = repr(value) if name in ("prompt.template", "prompt.instruction") else str(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}… ({hashing.fingerprint(text)[:8]})"
