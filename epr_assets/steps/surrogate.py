"""`surrogate` turns the LM's scores into what the ranking recipe learns from."""

from pathlib import Path

import numpy as np

from epr_assets import files
from epr_assets.labelling.settings import LabelSettings
from epr_assets.steps.examples import Examples
from epr_assets.steps.lm_scores import FLAT_SHARE, LMScores
from epr_assets.steps.step import step
from epr_assets.store import Artifact, Summary, Values


class SurrogateWeights(Artifact):
    key = "{method}/surrogate"

    def weights(self) -> dict[str, tuple[float, float]]:
        return dict(files.read_json(self.path / "weights.json")["weights"])

    @property
    def positives(self) -> int:
        """The encoder that learns from it measures its recall by this many of the LM's best candidates."""
        return int(self.manifest.reads["labels.positives"])


@step(SurrogateWeights)
def surrogate(folder: Path, examples: Examples, scores: LMScores, for_recall: LabelSettings) -> Summary:
    """A linear model is fitted to the LM's scores, and can then score any two pool examples."""
    from epr_assets.training.surrogate import SIMILAR_OUTPUTS, Overlaps, Surrogate

    sets = [found for found in scores.sets() if len(found.candidates) > 1]
    seen = [found for found in sets if found.query < len(examples.pool)]
    overlaps = Overlaps(examples.all)
    weights = overlaps.fit(seen) if seen and scores.telling_share() >= FLAT_SHARE else {}
    learned = any(map(any, weights.values()))
    if scores.from_answers or not learned:
        weights = overlaps.like_log_probabilities(weights if learned else SIMILAR_OUTPUTS, seen)
    files.write_json(folder / "weights.json", {"weights": weights})
    values: Values = {"fitted_pairs": sum(len(found.candidates) for found in seen) if learned else 0}
    if unseen := sets[len(seen) :]:
        fitted = Surrogate(overlaps, weights)
        picks = (fitted.among(found.candidates)([found.query]).argmax() for found in unseen)
        lost = [max(found.scores) - found.scores[pick] for found, pick in zip(unseen, picks, strict=True)]
        by_chance = [max(found.scores) - np.mean(found.scores) for found in unseen]
        values |= {"regret": round(float(np.mean(lost)), 2), "regret_by_chance": round(float(np.mean(by_chance)), 2)}
    rows = [{"view": view, "gain": round(gain, 3), "cost": round(cost, 3)} for view, (gain, cost) in weights.items()]
    return Summary(values=values, tables={"weights": rows})
