"""`encoders` trains a method's encoder, by the contrastive recipe of the paper or by the ranking recipe."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from epr_assets import files
from epr_assets.data.outputs import are_labels
from epr_assets.models.hardware import pick_device
from epr_assets.pipeline.candidates import CandidateSets
from epr_assets.pipeline.examples import Examples
from epr_assets.pipeline.labels import Labels, SurrogateWeights
from epr_assets.pipeline.lm_scores import LMScores
from epr_assets.pipeline.step import StepContext, step
from epr_assets.reads.context import Read
from epr_assets.reads.models import STARTING_ENCODER
from epr_assets.store import Artifact, Summary, Values
from epr_assets.training.labels import Label, make_labels

if TYPE_CHECKING:
    from epr_assets.training.encoders.dual_encoder import DualEncoder
    from epr_assets.training.loop import Batches, Schedule

log = logging.getLogger(__name__)

Model = TypeVar("Model", bound="DualEncoder")

_TRAINING: list[Read] = [
    STARTING_ENCODER,
    "training.max_tokens",
    "training.batch_size",
    "training.seed",
    "training.dtype",
    "labels.same_output",
]


class Encoders(Artifact):
    key = "{method}/encoders"

    def load(self, device: str) -> "DualEncoder":
        from epr_assets.training.encoders.dual_encoder import load_trained

        return load_trained(self.path).to(pick_device(device))


@step(
    Encoders,
    needs=[Examples, CandidateSets, Labels],
    reads=[*_TRAINING, "training.epochs", "training.learning_rate"],
    uses_models=True,
)
def contrastive_encoders(
    ctx: StepContext, folder: Path, examples: Examples, candidates: CandidateSets, labels: Labels
) -> Summary:
    """Two encoders learn to put each query nearer to its positives than to any other example of the batch."""
    from epr_assets.training.encoders.dual_encoder import DualEncoder
    from epr_assets.training.recipes import Triples

    model, every, settings = _pretrained(ctx, DualEncoder), labels.labels(), ctx.settings.training
    taught = [label for label in every if label.query < len(examples.pool)]
    batches = Triples(model, examples.pool, taught, ctx.settings.labels.same_output != "all")
    schedule = _schedule(ctx, settings.epochs, settings.learning_rate)
    return _fit(ctx, folder, model, batches, schedule, examples, candidates, every)


@step(
    Encoders,
    needs=[Examples, LMScores, SurrogateWeights],
    reads=[
        *_TRAINING,
        "training.plus_epochs",
        "training.plus_queries",
        "training.plus_learning_rate",
        "labels.positives",
    ],
    version=2,
    uses_models=True,
)
def ranking_encoder(
    ctx: StepContext, folder: Path, examples: Examples, scores: LMScores, surrogate: SurrogateWeights
) -> Summary:
    """One encoder learns to rank the pool as the surrogate does, and to predict an output's parts from its input.

    Where outputs are labels, it is kept as published. The classifier that the index adds then does as well in seconds.
    """
    from epr_assets.training.encoders.dual_encoder import SharedEncoder
    from epr_assets.training.recipes import BLOCK, Neighbourhoods
    from epr_assets.training.surrogate import SIMILAR_INPUTS, Overlaps, Surrogate

    model, settings = _pretrained(ctx, SharedEncoder), ctx.settings
    if are_labels(examples.pool):
        model.save(folder)
        values: Values = {"encoder": ctx[STARTING_ENCODER].description, "training_queries": 0}
        return Summary(values=values, curves={"loss": []})
    most, epochs = settings.training.plus_queries, settings.training.plus_epochs
    queries = most if most != "all" and most < len(examples.pool) else None
    # Preparing a row takes time, so a large pool is thinned to about as many as the epochs can draw.
    stride = max(1, len(examples.pool) // max(BLOCK, queries * epochs)) if queries else 1
    pool = examples.pool[::stride]
    overlaps = Overlaps(pool)
    helpful, alike = Surrogate(overlaps, surrogate.weights()), Surrogate(overlaps, SIMILAR_INPUTS)
    batches = Neighbourhoods(model, pool, helpful.among, alike.among, overlaps.frequent_parts())
    labels = make_labels(scores.sets(), examples.all, settings.labels.positives, settings.labels.same_output != "all")
    schedule = _schedule(ctx, epochs, settings.training.plus_learning_rate, queries)
    return _fit(ctx, folder, model, batches, schedule, examples, scores, labels)


def _pretrained(ctx: StepContext, architecture: type[Model]) -> Model:
    start, settings = ctx[STARTING_ENCODER], ctx.settings.training
    model = architecture.pretrained(start.model, start.revision, settings.max_tokens, start.prefix)
    log.info("The encoder is %s.", start.description)
    return model.to(pick_device(settings.device))


def _schedule(ctx: StepContext, epochs: int, learning_rate: float, queries: int | None = None) -> "Schedule":
    from epr_assets.training.loop import Schedule

    settings = ctx.settings.training
    return Schedule(epochs, learning_rate, queries, settings.batch_size, settings.seed, settings.dtype)


def _fit(
    ctx: StepContext,
    folder: Path,
    model: "DualEncoder",
    batches: "Batches",
    schedule: "Schedule",
    examples: Examples,
    candidates: CandidateSets,
    labels: Sequence[Label],
) -> Summary:
    """Train and save the model. The labels of the holdout's queries measure its recall before and after."""
    from epr_assets.report.plots import plot_loss
    from epr_assets.training.loop import Trainer
    from epr_assets.training.recall import recall_at

    unseen = [label for label in labels if label.query >= len(examples.pool)]
    among = sorted({at for found in candidates.sets() if found.query >= len(examples.pool) for at in found.candidates})

    def recall(name: str) -> dict[str, float]:
        return {name: round(recall_at(5, model, examples.all, unseen, among), 4)} if unseen else {}

    before = recall("recall_at_5_untrained")
    checkpoint = ctx.home.checkpoints / f"{ctx.manifest.fingerprint}.safetensors"
    losses = Trainer(model, batches, schedule).fit(checkpoint)
    model.save(folder)
    plot_loss(losses, folder / "loss_curve.png")
    device = str(next(model.parameters()).device)
    values: Values = {"training_queries": len(batches), "held_out_queries": len(unseen), "device": device}
    values |= {"encoder": ctx[STARTING_ENCODER].description}
    summary = Summary(values=values | before | recall("recall_at_5"), curves={"loss": losses})
    files.remove(checkpoint)
    return summary
