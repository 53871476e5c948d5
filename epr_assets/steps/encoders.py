"""The `encoders` asset of a trained method."""

from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from epr_assets import files
from epr_assets.data.label import Label
from epr_assets.pipeline.pipeline import Pipeline
from epr_assets.pipeline.step import Step
from epr_assets.steps.candidates import stored_sets
from epr_assets.store.store import Summary, Values

if TYPE_CHECKING:
    from epr_assets.serving.dual_encoder import DualEncoder
    from epr_assets.training.loop import Batches


class Recipe(Protocol):
    """What a method trains, and on what."""

    name: str
    description: str
    prefix: str
    """Of its settings for epochs and learning rate."""

    def architecture(self) -> type["DualEncoder"]: ...
    def batches(self, run: Pipeline, model: "DualEncoder") -> "Batches": ...
    def labels(self, run: Pipeline) -> list[Label]:
        """Those of holdout queries measure recall."""

    def epoch_size(self, run: Pipeline) -> int | None:
        """The queries of an epoch, where that is fewer than there are."""
        return None


def encoders_step(recipe: Recipe, needs: str) -> Step:
    key = f"{recipe.name}/encoders"
    own = {name: recipe.prefix + name for name in ("epochs", "learning_rate")}

    def reads(run: Pipeline) -> dict[str, object]:
        names = (*own.values(), "batch_size", "max_tokens", "seed", "dtype")
        read = run.settings.pick(*(f"training.{name}" for name in names))
        if size := recipe.epoch_size(run):
            read[f"training.{recipe.prefix}queries"] = size
        return read | {"training.encoder": run.models.pinned(run.settings.training.encoder)}

    def build(run: Pipeline, folder: Path) -> Summary:
        from epr_assets.hardware import pick_device
        from epr_assets.report.plots import plot_loss
        from epr_assets.training.loop import Trainer
        from epr_assets.training.recall import recall_at

        settings, pool = run.settings.training, run.data.pool
        settings = settings.model_copy(update={name: getattr(settings, source) for name, source in own.items()})
        unseen = [label for label in recipe.labels(run) if label.query >= len(pool)]
        among = sorted({at for found in stored_sets(run) if found.query >= len(pool) for at in found.candidates})
        revision, device = run.models.revision(settings.encoder), pick_device(settings.device)
        model = recipe.architecture().pretrained(settings.encoder, revision, settings.max_tokens).to(device)

        def recall(name: str) -> dict[str, float]:
            return {name: round(recall_at(5, model, run.data.training, unseen, among), 4)} if unseen else {}

        before, batches = recall("recall_at_5_untrained"), recipe.batches(run, model)
        checkpoint = run.home.checkpoints / f"{run.fingerprint(key)}.safetensors"
        losses = Trainer(model, batches, settings, recipe.epoch_size(run)).fit(checkpoint)
        model.save(folder)
        plot_loss(losses, folder / "loss_curve.png")
        values: Values = {"training_queries": len(batches), "held_out_queries": len(unseen), "device": str(device)}
        summary = Summary(values=values | before | recall("recall_at_5"), curves={"loss": losses})
        files.remove(checkpoint)
        return summary

    description = f"The weights of {recipe.description}."
    return Step(key, description, build, needs=(needs,), reads=reads, method=recipe.name, uses_models=True)
