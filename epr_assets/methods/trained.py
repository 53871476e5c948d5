"""Methods that train encoders. The paper's three differ only in what scores the candidates."""

from abc import abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING

from epr_assets.data.label import Label
from epr_assets.labelling.candidates import CandidateSet
from epr_assets.labelling.overlap import output_overlap
from epr_assets.methods.similar import IndexedMethod
from epr_assets.pipeline.pipeline import Pipeline
from epr_assets.pipeline.step import Step
from epr_assets.steps.candidates import similarities, stored_sets
from epr_assets.steps.encoders import Recipe, encoders_step
from epr_assets.steps.index import index_step
from epr_assets.steps.labels import Teacher, compute_labels, labels_step, stored_labels
from epr_assets.steps.surrogate import SURROGATE, stored_weights

if TYPE_CHECKING:
    from epr_assets.serving.dense import Embedder
    from epr_assets.serving.dual_encoder import DualEncoder
    from epr_assets.training.loop import Batches


class Trained(IndexedMethod, Recipe):
    @abstractmethod
    def teaching(self) -> Step:
        """The asset that its encoders learn from."""

    def steps(self) -> list[Step]:
        teaching = self.teaching()
        encoders = encoders_step(self, teaching.key)
        return [teaching, encoders, index_step(self.name, encoders.key, self.embedder)]

    def embedder(self, run: Pipeline) -> "Embedder":
        from epr_assets.hardware import pick_device

        model = self.architecture().load(run.artifact(f"{self.name}/encoders").path)
        return model.to(pick_device(run.settings.training.device))


class Contrastive(Trained):
    prefix = ""

    def __init__(self, name: str, teacher: Teacher) -> None:
        self.name, self._teacher = name, teacher
        self.description = f"a dual encoder trained on {teacher.description}"

    def teaching(self) -> Step:
        return labels_step(self.name, self._teacher)

    def architecture(self) -> type["DualEncoder"]:
        from epr_assets.serving.dual_encoder import DualEncoder

        return DualEncoder

    def labels(self, run: Pipeline) -> list[Label]:
        return stored_labels(run, self.name)

    def batches(self, run: Pipeline, model: "DualEncoder") -> "Batches":
        from epr_assets.training.triples import Triples

        taught = [label for label in self.labels(run) if label.query < len(run.data.pool)]
        return Triples(model, run.data.pool, taught, run.settings.labels.same_output != "all")


class EprPlus(Trained):
    name = "epr_plus"
    description = "one encoder trained on a surrogate of the LM's scores, over the whole pool"
    prefix = "plus_"

    def teaching(self) -> Step:
        return SURROGATE

    def architecture(self) -> type["DualEncoder"]:
        from epr_assets.serving.dual_encoder import SharedEncoder

        return SharedEncoder

    def labels(self, run: Pipeline) -> list[Label]:
        return compute_labels(run, stored_sets(run, "lm_scores"))

    def batches(self, run: Pipeline, model: "DualEncoder") -> "Batches":
        from epr_assets.training.neighbourhoods import Neighbourhoods

        return Neighbourhoods(model, run.data.pool, stored_weights(run))

    def epoch_size(self, run: Pipeline) -> int | None:
        most = run.settings.training.plus_queries
        return most if most != "all" and most < len(run.data.pool) else None


def _bm25_scores(run: Pipeline) -> list[CandidateSet]:
    sets = stored_sets(run)
    rows = similarities(run, "bm25", [found.query for found in sets])
    return [replace(found, scores=row[found.candidates].tolist()) for found, row in zip(sets, rows, strict=True)]


def _overlap_scores(run: Pipeline) -> list[CandidateSet]:
    outputs = [example.output for example in run.data.training]
    return [
        replace(found, scores=[output_overlap(outputs[found.query], outputs[at]) for at in found.candidates])
        for found in stored_sets(run)
    ]


EPR = Contrastive("epr", Teacher("the LM's scores", "lm_scores", lambda run: stored_sets(run, "lm_scores")))
DR_BM25 = Contrastive("dr_bm25", Teacher("BM25 scores", "candidate_sets", _bm25_scores, ("retrieval.lowercase",)))
CBR = Contrastive("cbr", Teacher("the overlap of outputs", "candidate_sets", _overlap_scores))
