"""The settings that exist are those that some step is handed. They are gathered and checked here."""

import json
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeVar, cast

from pydantic import BaseModel, ValidationError

from epr_assets.errors import EprError, unknown
from epr_assets.settings import Settings
from epr_assets.steps.graph import all_steps

Model = TypeVar("Model", bound=BaseModel)

_HANDED = [kind for step in all_steps("epr").values() for kind in step.handed if issubclass(kind, Settings)]
_SECTIONS = ["", *(model.section for model in _HANDED)]
MODELS = sorted(dict.fromkeys(_HANDED), key=lambda model: _SECTIONS.index(model.section))
FIELDS = {model.key(name): field for model in MODELS for name, field in model.model_fields.items()}
_TABLE = "server.fields"
"""The keys below this one setting are the user's own. Each layer adds to those of the layer before."""


class AllSettings:
    """This holds every setting's value for one dataset. Steps never see it: each gets only the models it asks for."""

    def __init__(self, chosen: Mapping[str, object], defaults: Mapping[str, object] | None = None) -> None:
        """Both mappings go by dotted key. `chosen` has the values that the user set."""
        nest(chosen := _gathered(chosen))
        self.chosen, given = frozenset(chosen), {**(defaults or {}), **chosen}
        self._models = {model: _build(model, given) for model in MODELS}
        self.values: dict[str, Any] = {
            model.key(name): value
            for model, built in self._models.items()
            for name, value in built.model_dump(mode="json").items()
        }

    def __getitem__(self, key: str) -> Any:
        return self.values[key]

    def get(self, model: type[Model]) -> Model:
        kind = cast(type[Settings], model)
        return cast(Model, self._models.get(kind) or _build(kind, self.values))

    def identity(self) -> dict[str, object]:
        """Give the values that can change some result."""
        return {key: value for model in MODELS for key, value in self._models[model].identity().items()}


def setting_of(key: str) -> str:
    """Give the setting that a key names, or of whose table it names an entry."""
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


def validate(model: type[Model], values: Mapping[str, object], prefix: str) -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        # The value is left out of the message: it may be a key, typed where the name of its variable belongs.
        name = error.errors()[0]["loc"][0]
        reasons = [problem["msg"] for problem in error.errors() if problem["loc"][0] == name]
        wanted = ", or ".join(reason.removeprefix("Input should be ") for reason in reasons)
        raise EprError(f"Bad value for {prefix}{name}. Expected: {wanted}.") from None


def _typed(text: str) -> object:
    """Nothing says which type a request's field has, so it is read as JSON or TOML where it can be."""
    with suppress(ValueError):
        return json.loads(text)
    with suppress(ValueError):
        return tomllib.loads(f"value={text}")["value"] if text.startswith(("{", "[")) else text
    return text


def _gathered(values: Mapping[str, object]) -> dict[str, object]:
    """Put the keys that name entries of the table into it."""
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


def _build(model: type[Settings], values: Mapping[str, object]) -> Settings:
    own = {name: values[model.key(name)] for name in model.model_fields if model.key(name) in values}
    return validate(model, own, model.key(""))
