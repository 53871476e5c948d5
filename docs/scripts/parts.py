"""This shows what each part of `epr_plus` is worth, by training and evaluating it with one part taken out at a time.

It takes the arguments of `epr run`. Its artifacts go to `EPR_HOME/parts`, out of the report's sight, and it shares LM
scores and answers with all other runs.
"""

import contextlib
import random
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import torch

from dagster_project.cli import run as run_command
from dagster_project.commands.request import Request, read_request
from epr_assets.encoders.dual_encoder import SharedEncoder
from epr_assets.labelling.surrogate import SIMILAR_INPUTS, Overlaps, Surrogate
from epr_assets.methods.method import Method
from epr_assets.pipeline.pipeline import Pipeline
from epr_assets.quiet import quiet_libraries
from epr_assets.report.results import Result, results_of
from epr_assets.steps.encoders import Encoders, RankingSchedule, StartingEncoder, Training
from epr_assets.steps.graph import chain
from epr_assets.steps.index import trained_index
from epr_assets.steps.labels import Labels, labels
from epr_assets.steps.step import step
from epr_assets.steps.surrogate import SurrogateWeights, surrogate
from epr_assets.store.artifact import Manifest, Summary
from epr_assets.store.store import Store
from epr_assets.training.gradients import Batch
from epr_assets.training.loop import Batches
from epr_assets.training.loss import COSINE_SCALE
from epr_assets.training.neighbourhoods import Neighbourhoods
from epr_assets.training.settings import ContrastiveSettings, Schedule
from epr_assets.training.triples import Triples

VARIANTS = (
    Method(
        "no_surrogate",
        "the shared encoder alone, with the labels, loss, epochs and rate of `epr`",
        recipe="contrastive",
    ),
    Method("no_fit", "each of the surrogate's weights set to their mean", recipe="ranking"),
    Method("no_look_alikes", "a second helpful example in place of the one whose input looks alike", recipe="ranking"),
)


class ForOneEncoder:
    """This gives the batches of two encoders to a shared one."""

    def __init__(self, batches: Batches) -> None:
        self._lessons = batches

    def __len__(self) -> int:
        return len(self._lessons)

    def batch(self, queries: Sequence[int], rng: random.Random) -> Batch:
        batch = self._lessons.batch(queries, rng)
        inputs, examples = batch.texts

        def loss(vectors: torch.Tensor) -> torch.Tensor:
            return batch.loss(COSINE_SCALE * vectors[: len(inputs)], vectors[len(inputs) :])

        return Batch([[*inputs, *examples]], loss)


@step(Encoders)
def without_surrogate(
    folder: Path, own: Manifest, made: Labels, start: StartingEncoder, training: Training, settings: ContrastiveSettings
) -> Summary:
    model, pool = start.load(SharedEncoder), training.examples.pool
    taught = [label for label in made.labels() if label.query < len(pool)]
    batches = ForOneEncoder(Triples(model, pool, taught, training.candidates.spares_same_output))
    return training.fit(model, batches, Schedule(settings.epochs, settings.learning_rate), [], folder, own)


@step(Encoders)
def with_changed_surrogate(
    folder: Path,
    own: Manifest,
    method: Method,
    fitted: SurrogateWeights,
    start: StartingEncoder,
    training: Training,
    ranking: RankingSchedule,
) -> Summary:
    model, pool, weights = start.load(SharedEncoder), training.examples.pool, fitted.weights()
    if method.name == "no_fit":
        mean = fmean(weight for both in weights.values() for weight in both)
        weights = dict.fromkeys(weights, (mean, mean))
    second, overlaps = weights if method.name == "no_look_alikes" else SIMILAR_INPUTS, Overlaps(pool)
    batches = Neighbourhoods(model, pool, Surrogate(overlaps, weights).among, Surrogate(overlaps, second).among)
    return training.fit(model, batches, ranking.schedule, [], folder, own)


RECIPES = {
    "contrastive": [labels, without_surrogate, trained_index],
    "ranking": [surrogate, with_changed_surrogate, trained_index],
}


def parse(arguments: Sequence[str]) -> Request:
    asked = run_command.make_context("run", list(arguments)).params
    del asked["as_json"]
    (request,) = read_request(**asked)
    return request


def results(arguments: Sequence[str], compute: bool) -> list[Result]:
    asked = parse(arguments).pipeline
    resources = replace(asked.resources, store=Store(asked.resources.home.root / "parts"))
    with contextlib.closing(Pipeline(asked.project, asked.dataset, asked.settings, resources)) as pipeline:
        pipeline.steps |= {one.key: one for method in VARIANTS for one in chain(method, RECIPES[method.recipe])}
        keys = [f"{method.name}/evaluation" for method in VARIANTS]
        for key in pipeline.lineage(keys) if compute else ():
            pipeline.materialize(key)
        return [result for key in keys for result in results_of(pipeline.artifact(key))]


if __name__ == "__main__":
    quiet_libraries()
    for result in results(sys.argv[1:], compute=True):
        print("{method}: {metric} {value:.1%} ({low:.1%} to {high:.1%}), n = {n}".format_map(result.row))
