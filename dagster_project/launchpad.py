"""The launchpad lists every setting with its type and description.

Each starts as null, which leaves it to epr.toml and the profile. A key is written as the manual spells it, as in
`evaluation.size: 8`, or nested under its section.
"""

from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import dagster as dg
from dagster._config import ConfigType, ConfigTypeKind

from epr_assets.config.schema import FIELDS, flatten

# Dagster has no union of two scalars, and YAML reads 1e-4 as text. So these only have a name here, and are checked with
# all other settings when the run starts.
_SIZE = ConfigType("Size", ConfigTypeKind.ANY, "Size", "A whole number, or `all`.")
_NUMBER = ConfigType("Number", ConfigTypeKind.ANY, "Number", "A number, such as 0.5 or 1e-4.")


def config_schema() -> dict[str, dg.Field]:
    dotted, sections = {}, dict[str, dict[str, dg.Field]]()
    for key, field in FIELDS.items():
        kind = dg.Noneable(_config_type(key, field.annotation))
        dotted[key] = dg.Field(kind, default_value=None, description=field.description)
        section, _, name = key.rpartition(".")
        if section:
            sections.setdefault(section, {})[name] = dg.Field(kind, is_required=False, description=field.description)
    return dotted | {section: dg.Field(fields, is_required=False) for section, fields in sections.items()}


def read_overrides(config: dict[str, Any]) -> dict[str, object]:
    """Give the settings that the run's config sets, by their dotted keys."""
    return {
        key: value
        for name, entry in config.items()
        for key, value in flatten({name: entry}).items()
        if value is not None
    }


def _config_type(key: str, annotation: Any) -> Any:
    origin, parts = get_origin(annotation), [part for part in get_args(annotation) if part is not NoneType]
    if origin in (Union, UnionType):
        return _SIZE if len(parts) > 1 else _config_type(key, parts[0])
    if origin is Annotated:
        return _config_type(key, parts[0])
    if origin is Literal:
        return dg.Enum(key.replace(".", "_"), [dg.EnumValue(choice) for choice in parts])
    if origin is tuple:
        return dg.ScalarUnion(str, [str])
    return _NUMBER if annotation is float else annotation
