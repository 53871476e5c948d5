"""Prints docs/settings.md from the code. `make docs` runs it."""

import json

from pydantic import BaseModel

from epr_assets.config.layers import KEYS, build_settings
from epr_assets.config.profiles import FOR_DATASET, PROFILES
from epr_assets.config.project import DatasetEntry
from epr_assets.config.settings import Settings

INTRODUCTION = """\
# Settings

This page is generated from the code by `make docs`.

Each layer overrides the one before: the profile, `./epr.toml`, its `[datasets.NAME]` table, then `--set KEY=VALUE` or
Dagster's launchpad. Schedules and sensors use `epr.toml` alone. A mistyped key is an error that suggests the right one.

```toml
profile = "quick"
evaluation.size = 500

[datasets.faq]
train = "faq.csv"
training.epochs = 10
```

In the launchpad, the same keys stand under `resources: settings: config:`. With `--set`, a list is written `a,b`, and a
value in double quotes may hold escapes: `--set 'prompt.template="Q: {input}\\nA:\\n{output}\\n"'`.

## Keys

Sizes also take `all`. An empty cell under `full` or `paper` means the same as under `quick`.

| key | meaning | quick | full | paper |
|---|---|---|---|---|"""


def shown(value: object) -> str:
    return "unset" if value in (None, [], "") else f"`{value if isinstance(value, str) else json.dumps(value)}`"


def meaning(key: str, model: type[BaseModel] = Settings) -> str:
    name, _, rest = key.partition(".")
    field = model.model_fields[name]
    return meaning(rest, type(field.default)) if rest else str(field.description)


def page() -> str:
    lines = [INTRODUCTION]
    profiles = [build_settings(values | {"profile": name}).pick(*KEYS) for name, values in PROFILES.items()]
    for key in KEYS:
        quick, *others = (shown(profile[key]) for profile in profiles)
        cells = [f"`{key}`", meaning(key), quick, *("" if other == quick else other for other in others)]
        lines.append(f"| {' | '.join(cells)} |")
    lines += ["", "Some datasets have defaults of their own:", ""]
    for (profile, dataset), values in FOR_DATASET.items():
        lines.append(f"- `{dataset}` under `{profile}`: " + ", ".join(f"`{k} = {v}`" for k, v in values.items()))
    lines += ["", "## Keys of `[datasets.NAME]`", "", "A built-in dataset takes only `schedule`, and settings.", ""]
    lines += ["| key | meaning |", "|---|---|"]
    lines += [f"| `{key}` | {meaning(key, DatasetEntry)} |" for key in DatasetEntry.model_fields]
    return "\n".join(lines)


if __name__ == "__main__":
    print(page())
