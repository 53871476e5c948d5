"""Times `epr run demo` from an empty home, beside the same command again, which computes nothing."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import inputs
from benchmarks.command import epr
from benchmarks.measure import Options, Row


def rows(options: Options) -> list[Row]:
    with TemporaryDirectory() as folder, inputs.small_run(options) as small:
        first, again = (epr(Path(folder), "run", "demo", "--json", *(small if options.toy else [])) for _ in range(2))
    results, repeated = json.loads(first.output)["results"], json.loads(again.output)
    if repeated["lm_pairs_scored"] or repeated["results"] != results:
        raise AssertionError("The second run scored pairs, or gave other results.")
    (trained,) = (result for result in results if result["method"].startswith("epr"))
    note = "{method} {value:.1%} ({low:.1%} to {high:.1%}, n = {n})".format(**trained)
    note += f"; peak memory {first.peak_gigabytes:.1f} GB"
    return [Row("epr run demo", "again, unchanged", first.seconds, again.seconds, "s", None, note)]
