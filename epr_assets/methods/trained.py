"""Methods that train a dual encoder. They differ only in what scores the candidates."""

from dataclasses import replace
from typing import TYPE_CHECKING

from epr_assets.labelling.candidates import CandidateSet
from epr_assets.labelling.overlap import output_overlap
from epr_assets.methods.similar import IndexedMethod
from epr_assets.pipeline.pipeline import Pipeline
from epr_assets.pipeline.step import Step
from epr_assets.steps.candidates import similarities, stored_sets
from epr_assets.steps.training import Teacher, encoders_step, index_step, labels_step

if TYPE_CHECKING:
    from epr_assets.retrieval.dense import Embedder


class Trained(IndexedMethod):
    def __init__(self, name: str, teacher: Teacher) -> None:
        self.name, self._teacher = name, teacher
        self.description = f"a dual encoder trained on {teacher.description}"

    def steps(self) -> list[Step]:
        encoders = encoders_step(self.name)
        return [labels_step(self.name, self._teacher), encoders, index_step(self.name, encoders.key, self.embedder)]

    def embedder(self, run: Pipeline) -> "Embedder":
        from epr_assets.lm.hardware import pick_device
        from epr_assets.training.encoder import DualEncoder

        model = DualEncoder.load(run.artifact(f"{self.name}/encoders").path)
        return model.to(pick_device(run.settings.training.device))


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


EPR = Trained("epr", Teacher("the LM's scores", "lm_scores", lambda run: stored_sets(run, "lm_scores")))
DR_BM25 = Trained("dr_bm25", Teacher("BM25 scores", "candidate_sets", _bm25_scores, ("retrieval.lowercase",)))
CBR = Trained("cbr", Teacher("the overlap of outputs", "candidate_sets", _overlap_scores))
