"""`labels` turns a method's feedback into what the contrastive recipe learns from."""

from pathlib import Path

from epr_assets.errors import EprError
from epr_assets.files import write_rows
from epr_assets.labelling.settings import LabelSettings
from epr_assets.methods.feedback import Feedback
from epr_assets.steps.candidates import CandidateSets, show_set
from epr_assets.steps.examples import Examples
from epr_assets.steps.step import step
from epr_assets.store import Artifact, Summary, Values
from epr_assets.training.labels import Label, make_labels


class Labels(Artifact):
    key, table = "{method}/labels", "labels.parquet"

    def labels(self) -> list[Label]:
        return [Label(**row) for row in self.rows()]


@step(Labels)
def labels(
    folder: Path, examples: Examples, candidates: CandidateSets, feedback: Feedback, settings: LabelSettings
) -> Summary:
    """Each query's best candidates become its positives, and its worst become its hard negatives."""
    sets = feedback.score(candidates.sets(), examples.all)
    made = make_labels(sets, examples.all, settings.positives, candidates.spares_same_output)
    if not any(label.query < len(examples.pool) for label in made):
        raise EprError(
            "No query has both a positive and a negative: the examples share one output, or are too long for the "
            "scoring LM. Add varied examples, or serve an untrained method with registry.method=bm25."
        )
    write_rows(folder / "labels.parquet", map(vars, made))
    shown = next(found for found in sets if found.query == made[0].query)
    values: Values = {"labelled_queries": len(made), "queries_without_label": len(sets) - len(made)}
    return Summary(values=values, tables={"sample": show_set(shown, examples.all)})
