"""What an encoder learns from: `labels` for the contrastive recipe, and `surrogate` for the ranking recipe."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from epr_assets import files
from epr_assets.data.outputs import output_overlap
from epr_assets.errors import EprError
from epr_assets.methods.baselines import Bm25
from epr_assets.methods.method import Method
from epr_assets.pipeline.candidates import CandidateSets, bm25_similarities, show_set
from epr_assets.pipeline.examples import Examples
from epr_assets.pipeline.lm_scores import FLAT_SHARE, LMScores
from epr_assets.pipeline.step import Step, StepContext, step
from epr_assets.store import Artifact, Summary, Values
from epr_assets.training.labels import CandidateSet, Label, make_labels


class Labels(Artifact):
    key, table = "{method}/labels", "labels.parquet"

    def labels(self) -> list[Label]:
        return [Label(**row) for row in self.rows()]


@step(Labels, needs=[Examples, CandidateSets], reads=["labels.positives", "labels.same_output"])
def labels(ctx: StepContext, folder: Path, examples: Examples, candidates: CandidateSets) -> Summary:
    """Each query's best candidates become its positives, and its worst become its hard negatives."""
    sets, settings = _scored(ctx, examples, candidates.sets()), ctx.settings.labels
    made = make_labels(sets, examples.all, settings.positives, settings.same_output != "all")
    if not any(label.query < len(examples.pool) for label in made):
        raise EprError(
            "No query has both a positive and a negative: the examples share one output, or are too long for the "
            "scoring LM. Add varied examples, or serve an untrained method with registry.method=bm25."
        )
    files.write_rows(folder / "labels.parquet", map(vars, made))
    shown = next(found for found in sets if found.query == made[0].query)
    values: Values = {"labelled_queries": len(made), "queries_without_label": len(sets) - len(made)}
    return Summary(values=values, tables={"sample": show_set(shown, examples.all)})


def labels_of(method: Method) -> Step:
    """Return the `labels` step, with what the method's feedback needs and reads."""
    if method.feedback == "lm":
        return labels.of(method, needs=[LMScores])
    return labels.of(method, reads=[*Bm25.reads, "labels.query"] if method.feedback == "bm25" else [])


def _scored(ctx: StepContext, examples: Examples, sets: list[CandidateSet]) -> list[CandidateSet]:
    """Return the candidate sets, scored by the method's feedback."""
    if ctx.method.feedback == "lm":
        return ctx.artifact(LMScores).sets()
    if ctx.method.feedback == "bm25":
        rows = bm25_similarities(ctx, examples.pool, [examples.all[found.query] for found in sets])
        return [replace(found, scores=row[found.candidates].tolist()) for found, row in zip(sets, rows, strict=True)]
    outputs = [example.output for example in examples.all]
    return [
        replace(found, scores=[output_overlap(outputs[found.query], outputs[at]) for at in found.candidates])
        for found in sets
    ]


class SurrogateWeights(Artifact):
    key = "{method}/surrogate"

    def weights(self) -> dict[str, tuple[float, float]]:
        return dict(files.read_json(self.path / "weights.json")["weights"])


@step(SurrogateWeights, needs=[Examples, LMScores], version=2)
def surrogate(ctx: StepContext, folder: Path, examples: Examples, scores: LMScores) -> Summary:
    """A linear model is fitted to the LM's scores, and can then score any two pool examples."""
    from epr_assets.training.surrogate import SIMILAR_OUTPUTS, Overlaps, Surrogate, merit, with_sample

    sets = [found for found in scores.sets() if len(found.candidates) > 1]
    training_queries = sum(found.query < len(examples.pool) for found in sets)
    sampled, sets = with_sample(examples.all, sets)
    seen, unseen = sets[:training_queries], sets[training_queries:]
    if not scores.from_answers:
        seen = [replace(found, scores=list(map(merit, found.scores))) for found in seen]
    overlaps = Overlaps(sampled)
    weights = overlaps.fit(seen) if seen and scores.share_of_informative_queries() >= FLAT_SHARE else {}
    learned = any(map(any, weights.values()))
    if scores.from_answers or not learned:
        weights = overlaps.like_merits(weights if learned else SIMILAR_OUTPUTS, seen)
    files.write_json(folder / "weights.json", {"weights": weights})
    values: Values = {"fitted_pairs": sum(len(found.candidates) for found in seen) if learned else 0}
    if unseen:
        fitted = Surrogate(overlaps, weights)
        picks = (fitted.among(found.candidates)([found.query]).argmax() for found in unseen)
        lost = [max(found.scores) - found.scores[pick] for found, pick in zip(unseen, picks, strict=True)]
        by_chance = [max(found.scores) - np.mean(found.scores) for found in unseen]
        values |= {"regret": round(float(np.mean(lost)), 2), "regret_by_chance": round(float(np.mean(by_chance)), 2)}
    rows = [{"view": view, "gain": round(gain, 3), "cost": round(cost, 3)} for view, (gain, cost) in weights.items()]
    return Summary(values=values, tables={"weights": rows})
