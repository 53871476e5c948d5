"""Dotted keys, as users write them in epr.toml and after `--set`, are parsed and validated here."""

import json
import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from epr_assets.errors import EprError, unknown
from epr_assets.methods.table import METHODS
from epr_assets.settings import FIELDS, Settings

Model = TypeVar("Model", bound=BaseModel)

_TABLE = "server.fields"
"""The keys below this one setting are the user's own. Each layer adds to those of the layer before."""


def build_settings(values: Mapping[str, object]) -> Settings:
    """Make the settings from dotted keys, or refuse a key or a value with the remedy."""
    settings = validate(Settings, nest(_gathered(values)))
    server, evaluation = settings.server, settings.evaluation
    check_fields(server.fields, server.omit_fields, server.key_variable or "OPENAI_API_KEY")
    _check_names("method", evaluation.baselines, list(METHODS))
    _check_names("costly method", evaluation.costly_methods, [name for name in METHODS if METHODS[name].costly])
    _check_names("registry.method", [settings.registry.method], [name for name in METHODS if METHODS[name].servable])
    return settings


def setting_of(key: str) -> str:
    """Return the setting that a key names: `server.fields` for `server.fields.seed`, and else the key itself."""
    return _TABLE if key.startswith(f"{_TABLE}.") else key


def parse_assignments(assignments: Iterable[str]) -> dict[str, object]:
    """Read `KEY=VALUE` texts. A value in double quotes or brackets is TOML, so it can hold `\\n` or a list."""
    values: dict[str, object] = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise EprError(f"Cannot read the setting {assignment!r}. Write KEY=VALUE, as in evaluation.size=100.")
        if setting_of(key.strip()) == _TABLE:
            values[key.strip()] = _typed(value)
            continue
        try:
            values[key.strip()] = tomllib.loads(f"value={value}")["value"] if value.startswith(('"', "[")) else value
        except tomllib.TOMLDecodeError:
            values[key.strip()] = value
    return values


def nest(values: Mapping[str, object]) -> dict[str, Any]:
    """Turn dotted keys into nested tables, and refuse any key that is not a setting."""
    tree: dict[str, Any] = {}
    for key, value in values.items():
        if key not in FIELDS:
            raise unknown("setting", key, FIELDS)
        section, _, name = key.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[name] = value
    return tree


def flatten(tree: Mapping[str, object], prefix: str = "") -> dict[str, object]:
    """Turn nested tables into dotted keys."""
    flat: dict[str, object] = {}
    for name, value in tree.items():
        key = f"{prefix}{name}"
        flat |= flatten(value, f"{key}.") if isinstance(value, dict) and setting_of(key) == key else {key: value}
    return flat


def validate(model: type[Model], values: Mapping[str, object], prefix: str = "") -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        # The value is left out of the message: it may be a key, typed where the name of its variable belongs.
        depth = 2 if model is Settings else 1
        place = error.errors()[0]["loc"][:depth]
        reasons = [problem["msg"] for problem in error.errors() if problem["loc"][:depth] == place]
        wanted = ", or ".join(reason.removeprefix("Input should be ") for reason in reasons)
        raise EprError(f"Bad value for {prefix}{'.'.join(map(str, place))}. Expected: {wanted}.") from None


def _check_names(kind: str, names: Iterable[str], known: list[str]) -> None:
    for name in names:
        if name not in known:
            raise unknown(kind, name, known)


def _typed(text: str) -> object:
    """Nothing says which type a request's field has, so it is read as JSON or TOML where it can be."""
    with suppress(ValueError):
        return json.loads(text)
    with suppress(ValueError):
        return tomllib.loads(f"value={text}")["value"] if text.startswith(("{", "[")) else text
    return text


def _gathered(values: Mapping[str, object]) -> dict[str, object]:
    """Fold keys such as `server.fields.seed` into the one table `server.fields`."""
    gathered: dict[str, object] = {}
    for key, value in values.items():
        setting = setting_of(key)
        for name in reversed(key.removeprefix(setting).split(".")[1:]):
            value = {name: value}
        gathered[setting] = _merged(gathered.get(setting), value)
    return gathered


def _merged(below: object, above: object) -> object:
    if isinstance(below, dict) and isinstance(above, dict):
        return below | {name: _merged(below.get(name), value) for name, value in above.items()}
    return above


_OURS = ("model", "messages", "prompt", "stream", "echo")
_SECRET_NAME = re.compile(
    r"(?i)(api|access|auth|secret|session|subscription)[_-]?(key|token)$|^(key|token)$|(secret|password|authorization)$"
)
_SECRET_VALUE = re.compile(r"(?i)\b(sk-[\w-]{16}|bearer \S{16})")
_SHORTEST_KEY = 8
"""Local servers are given shorter stand-ins, such as `none`, which an honest value may equal."""


def check_fields(added: Mapping[str, object], omitted: Iterable[str], key_variable: str) -> None:
    """Raise for the first fault. No message repeats a value, since it may be a key."""
    key = os.environ.get(key_variable, "").strip()
    for name, text in _texts(added):
        if _SECRET_NAME.search(name) or _SECRET_VALUE.search(text) or (len(key) >= _SHORTEST_KEY and key in text):
            raise EprError(
                "server.fields is shown and stored, so it may hold no key or password. "
                "Put the key in the environment variable that server.key_variable names."
            )
    if ours := [name for name in (*added, *omitted) if name in _OURS]:
        raise EprError(f"server.fields and server.omit_fields cannot change {ours[0]!r}, on which every run relies.")
    if null := [name for name, value in added.items() if value is None]:
        raise EprError(f"server.fields.{null[0]} has no value. To leave a field out, name it in server.omit_fields.")


def _texts(value: object, name: str = "") -> Iterator[tuple[str, str]]:
    """Yield each text at any depth, with the name that it stands under."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, Mapping):
        for inner, item in value.items():
            yield from _texts(item, inner)
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, name)
