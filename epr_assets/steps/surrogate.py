"""The `epr_plus/surrogate` asset."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from epr_assets import files
from epr_assets.errors import EprError
from epr_assets.pipeline.pipeline import Pipeline
from epr_assets.pipeline.step import Step
from epr_assets.steps.candidates import stored_sets
from epr_assets.store.store import Summary, Values

if TYPE_CHECKING:
    from epr_assets.labelling.surrogate import Weights

_FILE = "weights.json"


def stored_weights(run: Pipeline) -> "Weights":
    weights: Weights = files.read_json(run.artifact(SURROGATE.key).path / _FILE)["weights"]
    return weights


def _build(run: Pipeline, folder: Path) -> Summary:
    from epr_assets.labelling.surrogate import Overlaps, Surrogate

    sets = [found for found in stored_sets(run, "lm_scores") if len(found.candidates) > 1]
    seen = [found for found in sets if found.query < len(run.data.pool)]
    overlaps = Overlaps(run.data.training)
    weights = overlaps.fit(seen) if seen else {}
    if not any(map(any, weights.values())):
        raise EprError(
            "The LM's scores do not rise with what examples share, so there is nothing to learn from them. "
            "Raise labels.queries, or serve an untrained method with registry.method=bm25."
        )
    files.write_json(folder / _FILE, {"weights": weights})
    values: Values = {"fitted_pairs": sum(len(found.candidates) for found in seen)}
    if unseen := sets[len(seen) :]:
        surrogate = Surrogate(overlaps, weights)
        picks = (surrogate.scores([found.query])[0, found.candidates].argmax() for found in unseen)
        lost = [max(found.scores) - found.scores[pick] for found, pick in zip(unseen, picks, strict=True)]
        by_chance = [max(found.scores) - np.mean(found.scores) for found in unseen]
        values |= {"regret": round(float(np.mean(lost)), 2), "regret_by_chance": round(float(np.mean(by_chance)), 2)}
    rows = [{"view": view, "gain": round(gain, 3), "cost": round(cost, 3)} for view, (gain, cost) in weights.items()]
    return Summary(values=values, tables={"weights": rows})


SURROGATE = Step(
    "epr_plus/surrogate",
    "A linear model of the LM's scores, which can score any two pool examples.",
    _build,
    needs=("lm_scores",),
    # The encoder below measures its recall by this many positives.
    reads=lambda run: run.settings.pick("labels.positives"),
    method="epr_plus",
)
