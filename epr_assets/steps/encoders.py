"""`encoders` trains a method's encoder, by one of two recipes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from epr_assets import files
from epr_assets.data.selection import TrainingData
from epr_assets.home import Home
from epr_assets.lm.models import Models
from epr_assets.models.hardware import pick_device
from epr_assets.service import Service
from epr_assets.steps.candidates import CandidateSets
from epr_assets.steps.examples import Examples
from epr_assets.steps.labels import Labels
from epr_assets.steps.lm_scores import LMScores
from epr_assets.steps.step import step
from epr_assets.steps.surrogate import SurrogateWeights
from epr_assets.store import Artifact, Manifest, Summary, Values
from epr_assets.training.labels import Label, make_labels
from epr_assets.training.settings import (
    ContrastiveSettings,
    DeviceSettings,
    EncoderSettings,
    RankingSettings,
    Schedule,
    TrainingSettings,
)

if TYPE_CHECKING:
    from epr_assets.training.encoders.dual_encoder import DualEncoder
    from epr_assets.training.loop import Batches

Model = TypeVar("Model", bound="DualEncoder")


class Encoders(Artifact):
    key = "{method}/encoders"

    def load(self, device: str) -> "DualEncoder":
        from epr_assets.training.encoders.dual_encoder import load_trained

        return load_trained(self.path).to(pick_device(device))


@dataclass(frozen=True)
class StartingEncoder(Service):
    settings: EncoderSettings
    place: DeviceSettings
    models: Models

    def identity(self) -> dict[str, object]:
        given = {key: value for key, value in self.settings.identity().items() if value is not None}
        return given | {"training.encoder": self.models.pinned(self.settings.encoder)}

    def load(self, architecture: type[Model]) -> Model:
        settings, revision = self.settings, self.models.revision(self.settings.encoder)
        model = architecture.pretrained(settings.encoder, revision, settings.max_tokens, settings.prefix)
        return model.to(pick_device(self.place.device))


@dataclass(frozen=True)
class Training(Service):
    """Both recipes train, measure and save their encoder in this way."""

    examples: Examples
    candidates: CandidateSets
    settings: TrainingSettings
    home: Home

    def fit(
        self,
        model: "DualEncoder",
        batches: "Batches",
        schedule: Schedule,
        labels: Sequence[Label],
        folder: Path,
        own: Manifest,
    ) -> Summary:
        """Of the labels, only those of holdout queries are used here, to measure recall."""
        from epr_assets.report.plots import plot_loss
        from epr_assets.training.holdout import recall_at
        from epr_assets.training.loop import Trainer

        pool_size = len(self.examples.pool)
        unseen = [label for label in labels if label.query >= pool_size]
        among = sorted({at for found in self.candidates.sets() if found.query >= pool_size for at in found.candidates})

        def recall(name: str) -> dict[str, float]:
            return {name: round(recall_at(5, model, self.examples.all, unseen, among), 4)} if unseen else {}

        before, checkpoint = recall("recall_at_5_untrained"), self.home.checkpoints / f"{own.fingerprint}.safetensors"
        losses = Trainer(model, batches, self.settings, schedule).fit(checkpoint)
        model.save(folder)
        plot_loss(losses, folder / "loss_curve.png")
        device = str(next(model.parameters()).device)
        values: Values = {"training_queries": len(batches), "held_out_queries": len(unseen), "device": device}
        summary = Summary(values=values | before | recall("recall_at_5"), curves={"loss": losses})
        files.remove(checkpoint)
        return summary


@dataclass(frozen=True)
class RankingSchedule(Service):
    data: TrainingData
    settings: RankingSettings

    def identity(self) -> dict[str, object]:
        """The limit on an epoch's queries counts only where the pool is larger."""
        identity = self.settings.identity()
        if self.schedule.queries is None:
            del identity["training.plus_queries"]
        return identity

    @property
    def schedule(self) -> Schedule:
        most = self.settings.plus_queries
        queries = most if most != "all" and most < len(self.data.pool) else None
        return Schedule(self.settings.plus_epochs, self.settings.plus_learning_rate, queries)


@step(Encoders, uses_models=True)
def contrastive_encoders(
    folder: Path,
    own: Manifest,
    labels: Labels,
    start: StartingEncoder,
    training: Training,
    settings: ContrastiveSettings,
) -> Summary:
    """Two encoders learn to put each query nearer to its positives than to any other example of the batch."""
    from epr_assets.training.encoders.dual_encoder import DualEncoder
    from epr_assets.training.triples import Triples

    model, pool, every = start.load(DualEncoder), training.examples.pool, labels.labels()
    taught = [label for label in every if label.query < len(pool)]
    batches = Triples(model, pool, taught, training.candidates.spares_same_output)
    return training.fit(model, batches, Schedule(settings.epochs, settings.learning_rate), every, folder, own)


@step(Encoders, version=2, uses_models=True)
def ranking_encoder(
    folder: Path,
    own: Manifest,
    surrogate: SurrogateWeights,
    scores: LMScores,
    start: StartingEncoder,
    training: Training,
    ranking: RankingSchedule,
) -> Summary:
    """One encoder learns to rank the pool as the surrogate does, and to predict an output's parts from its input."""
    from epr_assets.training.encoders.dual_encoder import SharedEncoder
    from epr_assets.training.neighbourhoods import Neighbourhoods
    from epr_assets.training.surrogate import SIMILAR_INPUTS, Overlaps, Surrogate

    model, examples = start.load(SharedEncoder), training.examples
    overlaps = Overlaps(examples.pool)
    helpful, alike = Surrogate(overlaps, surrogate.weights()), Surrogate(overlaps, SIMILAR_INPUTS)
    batches = Neighbourhoods(model, examples.pool, helpful.among, alike.among, overlaps.frequent_parts())
    labels = make_labels(scores.sets(), examples.all, surrogate.positives, scores.spares_same_output)
    return training.fit(model, batches, ranking.schedule, labels, folder, own)
