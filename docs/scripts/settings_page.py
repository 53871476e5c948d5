"""This prints docs/settings.md from the code. `make docs` runs it."""

import json

from epr_assets.config.keys import build_settings
from epr_assets.config.project import FEW_QUERIES, FOR_DATASET, FOR_OWN_DATA, PROFILES, DatasetEntry
from epr_assets.settings import FIELDS

INTRODUCTION = """\
# Settings

<!-- Written by `make docs`. -->

Each layer overrides the one before: the profile, `./epr.toml`, its `[datasets.NAME]` table, then `--set KEY=VALUE` or
Dagster's launchpad. Schedules and sensors use `epr.toml` alone. A mistyped key is an error that suggests the right one.

```toml
profile = "quick"
evaluation.size = 500

[datasets.faq]
train = "faq.csv"
training.epochs = 10
```

The launchpad lists the same keys under `resources: settings: config:`. Each starts as `{}`, which leaves it to
`epr.toml`. A key can also be nested under its section. With `--set`, a list is written `a,b`, and a value in double
quotes may hold escapes: `--set 'prompt.template="Q: {input}\\nA:\\n{output}\\n"'`.

## Keys

Sizes also take `all`. `paper` has the defaults of `full`, and `full` those of `quick`, unless it is named.

| key | meaning | default |
|---|---|---|"""


def shown(value: object) -> str:
    return "unset" if value in (None, [], {}, "") else f"`{value if isinstance(value, str) else json.dumps(value)}`"


def page() -> str:
    lines = [INTRODUCTION]
    profiles = [build_settings(values | {"profile": name}) for name, values in PROFILES.items()]
    for key, field in FIELDS.items():
        quick, full, paper = (shown(profile[key]) for profile in profiles)
        defaults = [
            quick,
            *([f"full: {full}"] if full != quick else []),
            *([f"paper: {paper}"] if paper != full else []),
        ]
        lines.append(f"| `{key}` | {field.description} | {'; '.join(defaults)} |")
    lines += ["", "Some datasets have defaults of their own:", ""]
    lines.append("- Your own: " + ", ".join(f"`{k} = {json.dumps(v)}`" for k, v in FOR_OWN_DATA.items()) + ".")
    lines.append(
        f"- Under `quick`, your own, and any with `labels.feedback = answer`: `labels.queries = {FEW_QUERIES}`, unless "
        "the run trains `epr`, `dr_bm25` or `cbr`."
    )
    for (profile, dataset), values in FOR_DATASET.items():
        lines.append(f"- `{dataset}` under `{profile}`: " + ", ".join(f"`{k} = {v}`" for k, v in values.items()))
    lines += ["", "## Keys of `[datasets.NAME]`", "", "A built-in dataset takes only `schedule`, and settings.", ""]
    lines += ["| key | meaning |", "|---|---|"]
    lines += [f"| `{key}` | {field.description} |" for key, field in DatasetEntry.model_fields.items()]
    return "\n".join(lines)


if __name__ == "__main__":
    print(page())
