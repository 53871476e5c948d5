"""The assets of a trained method: `labels`, `encoders` and `faiss_index`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from epr_assets import files
from epr_assets.errors import EprError
from epr_assets.labelling.candidates import CandidateSet
from epr_assets.labelling.labels import Label, make_labels
from epr_assets.pipeline.pipeline import Pipeline
from epr_assets.pipeline.step import Check, Step
from epr_assets.pipeline.store import Facts, Values
from epr_assets.rows import read_rows, write_rows
from epr_assets.steps.candidates import show_set, stored_sets

if TYPE_CHECKING:
    from epr_assets.retrieval.dense import Embedder

_LABELS_FILE = "labels.parquet"


@dataclass(frozen=True)
class Teacher:
    """What scores the candidates."""

    description: str
    needs: str
    score: Callable[[Pipeline], list[CandidateSet]]
    settings: tuple[str, ...] = ()


def _stored_labels(run: Pipeline, method: str) -> list[Label]:
    return [Label(**row) for row in read_rows(run.artifact(f"{method}/labels").path / _LABELS_FILE)]


def labels_step(method: str, teacher: Teacher) -> Step:
    def build(run: Pipeline, folder: Path) -> Facts:
        sets, settings = teacher.score(run), run.settings.labels
        labels = make_labels(sets, run.data.training, settings.positives, settings.same_output != "all")
        if not any(label.query < len(run.data.pool) for label in labels):
            raise EprError(
                "No query has both a positive and a negative: the examples share one output, or are too long for the "
                "scoring LM. Add varied examples, or serve an untrained method with registry.method=bm25."
            )
        write_rows(folder / _LABELS_FILE, map(vars, labels))
        shown = next(found for found in sets if found.query == labels[0].query)
        values: Values = {"labelled_queries": len(labels), "queries_without_label": len(sets) - len(labels)}
        return Facts(values=values, tables={"sample": show_set(run, shown)})

    return Step(
        f"{method}/labels",
        f"Each query's best and worst candidates by {teacher.description}.",
        build,
        needs=(teacher.needs,),
        reads=lambda run: run.settings.pick("labels.positives", *teacher.settings),
        method=method,
        check=Check(
            "labels_disjoint",
            "No example is both a positive and a negative of one query.",
            lambda run: sum(bool({*label.positives} & {*label.negatives}) for label in _stored_labels(run, method)),
        ),
    )


def checkpoint_path(run: Pipeline, key: str) -> Path:
    return run.home.checkpoints / f"{run.fingerprint(key)}.safetensors"


def encoders_step(method: str) -> Step:
    key = f"{method}/encoders"

    def reads(run: Pipeline) -> dict[str, object]:
        names = ("epochs", "batch_size", "learning_rate", "max_tokens", "seed", "dtype")
        encoder = run.models.pinned(run.settings.training.encoder)
        return run.settings.pick(*(f"training.{name}" for name in names)) | {"training.encoder": encoder}

    def build(run: Pipeline, folder: Path) -> Facts:
        from epr_assets.lm.hardware import pick_device
        from epr_assets.report.plots import plot_loss
        from epr_assets.training.encoder import DualEncoder
        from epr_assets.training.loop import Trainer
        from epr_assets.training.recall import recall_at

        settings, pool, labels = run.settings.training, run.data.pool, _stored_labels(run, method)
        taught = [label for label in labels if label.query < len(pool)]
        unseen = [label for label in labels if label.query >= len(pool)]
        among = sorted({at for found in stored_sets(run) if found.query >= len(pool) for at in found.candidates})
        model = DualEncoder.pretrained(settings.encoder, run.models.revision(settings.encoder), settings.max_tokens)
        device = pick_device(settings.device)
        model.to(device)

        def recall(name: str) -> dict[str, float]:
            return {name: round(recall_at(5, model, run.data.training, unseen, among), 4)} if unseen else {}

        before = recall("recall_at_5_untrained")
        checkpoint = checkpoint_path(run, key)
        losses = Trainer(model, pool, taught, settings, run.settings.labels.same_output != "all").fit(checkpoint)
        model.save(folder)
        plot_loss(losses, folder / "loss_curve.png")
        values: Values = {"training_queries": len(taught), "held_out_queries": len(unseen), "device": str(device)}
        facts = Facts(values=values | before | recall("recall_at_5"), curves={"loss": losses})
        files.remove(checkpoint)
        return facts

    return Step(
        key,
        "The input encoder and the prompt encoder, trained to bring each query near its positives.",
        build,
        needs=(f"{method}/labels",),
        reads=reads,
        method=method,
        uses_models=True,
    )


def index_step(
    method: str,
    needs: str,
    embedder: Callable[[Pipeline], "Embedder"],
    reads: Callable[[Pipeline], dict[str, object]] = lambda _: {},
) -> Step:
    key = f"{method}/faiss_index"

    def build(run: Pipeline, folder: Path) -> Facts:
        from epr_assets.retrieval.dense import DenseSearcher, read_index

        DenseSearcher.build(run.data.pool, embedder(run)).save_index(folder)
        index = read_index(folder)
        return Facts(values={"vectors": int(index.ntotal), "dimensions": int(index.d)})

    def size_gap(run: Pipeline) -> int:
        from epr_assets.retrieval.dense import read_index

        return abs(int(read_index(run.artifact(key).path).ntotal) - len(run.data.pool))

    return Step(
        key,
        "The encoded pool, searched by inner product.",
        build,
        needs=(needs,),
        reads=reads,
        method=method,
        uses_models=True,
        check=Check("index_covers_pool", "The index has one vector for each pool example.", size_gap),
    )
