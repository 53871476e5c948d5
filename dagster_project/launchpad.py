"""The launchpad lists every setting with its type and description.

Each starts as `{}`, which leaves it to epr.toml and the profile. So does null, but Dagster hides keys that default to
that. A key is written as the manual spells it, as in `evaluation.size: 8`, or nested under its section.
"""

from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import dagster as dg
from dagster._config import ConfigType, ConfigTypeKind
from pydantic.fields import FieldInfo

from epr_assets.config.keys import flatten
from epr_assets.settings import FIELDS

# Dagster has no union of two scalars, and YAML reads 1e-4 as text. So these only have a name here, and are checked with
# all other settings when the run starts.
_SIZE = ConfigType("Size", ConfigTypeKind.ANY, "Size", "A whole number, or `all`.")
_NUMBER = ConfigType("Number", ConfigTypeKind.ANY, "Number", "A number, such as 0.5 or 1e-4.")
_NAMES = ConfigType("Names", ConfigTypeKind.ANY, "Names", "A list of names, or a text with commas between them.")
_TABLE = ConfigType("Table", ConfigTypeKind.ANY, "Table", "Names of your own, each with a value of any type.")


def config_schema() -> dict[str, dg.Field]:
    dotted, sections = {}, dict[str, dict[str, dg.Field]]()
    for key, field in FIELDS.items():
        kind, description = dg.Noneable(_config_type(field.annotation)), _describe(field)
        dotted[key] = dg.Field(kind, default_value={}, description=description)
        section, _, name = key.rpartition(".")
        if section:
            sections.setdefault(section, {})[name] = dg.Field(kind, is_required=False, description=description)
    return dotted | {section: dg.Field(fields, is_required=False) for section, fields in sections.items()}


def read_overrides(config: dict[str, Any]) -> dict[str, object]:
    """Give the settings that the run's config sets, by their dotted keys."""
    return {key: value for key, value in flatten(config).items() if value is not None}


def _describe(field: FieldInfo) -> str:
    choices = ", ".join(get_args(field.annotation)) if get_origin(field.annotation) is Literal else ""
    return f"{field.description} One of: {choices}." if choices else str(field.description)


def _config_type(annotation: Any) -> Any:
    origin, parts = get_origin(annotation), [part for part in get_args(annotation) if part is not NoneType]
    if origin in (Union, UnionType) and len(parts) > 1:
        return _SIZE
    if origin in (Union, UnionType, Annotated):
        return _config_type(parts[0])
    if origin in (tuple, dict):
        return _NAMES if origin is tuple else _TABLE
    return _NUMBER if annotation is float else dg.ScalarUnion(str if origin is Literal else annotation, {})
