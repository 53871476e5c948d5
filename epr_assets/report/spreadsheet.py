"""This writes the report's results as a CSV file, with one row for each."""

from collections.abc import Sequence
from pathlib import Path

from epr_assets.data.tables.write import write_csv
from epr_assets.report.entries import Entry, Group
from epr_assets.report.results import BASELINE


def write_results(path: Path, groups: Sequence[Group]) -> None:
    rows = [_row(entry, group) for group in groups for entry in group.entries]
    # Results that different releases stored need not have the same columns.
    header = list(dict.fromkeys(name for row in rows for name in row))
    write_csv(path, header, [[row.get(name) for name in header] for row in rows])


def _row(entry: Entry, group: Group) -> dict[str, object]:
    about, against_baseline = entry.result.artifact.summary.values, _test(entry, BASELINE, "p")
    # Scripts may read these columns by position, so all others follow them.
    leading = {
        "oracle": entry.oracle,
        **{name: against_baseline[name] for name in (f"difference_to_{BASELINE}", "p")},
        "variant": group.variant_of(entry),
        "pool": about["pool"],
        "answered": about["answered"],
    }
    rest = {"date": f"{entry.created:%Y-%m-%dT%H:%M:%SZ}", "inputs_too_long": len(entry.too_long)}
    tests = against_baseline | _test(entry, "epr", "p_against_epr")
    return entry.row | leading | rest | tests | {"prompt_tokens": entry.result.prompt_tokens}


def _test(entry: Entry, method: str, p_column: str) -> dict[str, object]:
    """Give the columns of the entry's test against a method. They are empty where there is no test."""
    difference = f"difference_to_{method}"
    names = (difference, f"{difference}_low", f"{difference}_high", p_column, f"{method}_used")
    pairing = entry.pairings.get(method)
    if not (pairing and pairing.rival and (test := pairing.comparison)):
        return dict.fromkeys(names)
    return dict(zip(names, (test.difference, test.low, test.high, test.p, pairing.rival.name), strict=True))
