"""Count the queries that a champion's suggested `min_score` leaves without examples.

Run `python docs/scripts/min_score.py DATASET FILE` where `epr run DATASET` ran, with the same EPR_HOME. FILE holds
rows whose inputs match no example, in the dataset's columns. They are set beside all of the dataset's dev rows.
"""

import sys
from pathlib import Path

from tabulate import tabulate

from epr_assets import PromptRetriever
from epr_assets.config.project import Project, connect_to_mlflow
from epr_assets.console import quiet_libraries
from epr_assets.data.own import OwnDataset
from epr_assets.evaluation.statistics import in_percent
from epr_assets.runtime.example import Example


def row(retriever: PromptRetriever, name: str, queries: list[Example]) -> list[object]:
    lowest = retriever.suggested_min_score
    hits = (retriever.select(one.input, 1, context=one.context, scope=one.scope, min_score=lowest) for one in queries)
    bare = [float(not found) for found in hits]
    return [name, len(bare), int(sum(bare)), in_percent(bare, [one.input_text for one in queries])]


def main(dataset: str, file: str) -> None:
    quiet_libraries()
    retriever, project = PromptRetriever.load(f"models:/epr-{dataset}@champion"), Project.load()
    entry = project.entries[dataset].model_copy(update={"test": str(Path(file).resolve())})
    own = OwnDataset(dataset, entry, project.folder, connect_to_mlflow)
    rows = [row(retriever, "out of scope", own.rows("test").examples), row(retriever, "dev", own.rows("dev").examples)]
    print(f"Version {retriever.version}, min_score={retriever.suggested_min_score}\n")
    print(tabulate(rows, ["queries", "n", "left without examples", "%, with its 95% interval"], "github"))


if __name__ == "__main__":
    main(*sys.argv[1:])
