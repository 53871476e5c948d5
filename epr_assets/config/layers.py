"""From layers of dotted keys to checked settings."""

import tomllib
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from epr_assets.config.settings import Settings, flatten
from epr_assets.errors import EprError, unknown

KEYS = tuple(flatten(Settings().model_dump()))

Model = TypeVar("Model", bound=BaseModel)


def parse_assignments(assignments: Iterable[str]) -> dict[str, object]:
    """`KEY=VALUE` texts. A value in double quotes or brackets is read as TOML, so it can hold `\\n` or a list."""
    values: dict[str, object] = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise EprError(f"Cannot read the setting {assignment!r}. Write KEY=VALUE, as in evaluation.size=100.")
        try:
            values[key.strip()] = tomllib.loads(f"value={value}")["value"] if value.startswith(('"', "[")) else value
        except tomllib.TOMLDecodeError:
            values[key.strip()] = value
    return values


def nest(values: Mapping[str, object]) -> dict[str, Any]:
    """Dotted keys as nested tables."""
    tree: dict[str, Any] = {}
    for key, value in values.items():
        if key not in KEYS:
            raise unknown("setting", key, KEYS)
        section, _, name = key.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[name] = value
    return tree


def build_settings(values: Mapping[str, object]) -> Settings:
    return validate(Settings, nest(values))


def validate(model: type[Model], tree: Mapping[str, object], prefix: str = "") -> Model:
    try:
        return model.model_validate(tree)
    except ValidationError as error:
        # The value is left out of the message: it may be a key, typed where the name of its variable belongs.
        location = error.errors()[0]["loc"][:2]
        reasons = [problem["msg"] for problem in error.errors() if problem["loc"][:2] == location]
        wanted = ", or ".join(reason.removeprefix("Input should be ") for reason in reasons)
        raise EprError(f"Bad value for {prefix}{'.'.join(map(str, location))}. Expected: {wanted}.") from None
