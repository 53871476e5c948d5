"""What each part of `epr_plus` is worth: it is trained and evaluated with one part taken out at a time.

It takes the arguments of `epr run`. Its artifacts go to `EPR_HOME/parts`, out of the report's sight, and it shares LM
scores and answers with all other runs.
"""

import contextlib
import random
import sys
from collections.abc import Sequence
from statistics import fmean

import torch

from dagster_project.cli import run as run_command
from dagster_project.commands.request import Request, read_request
from epr_assets.methods.trained import EPR, EprPlus
from epr_assets.pipeline.graph import chain_of
from epr_assets.pipeline.pipeline import Pipeline
from epr_assets.quiet import quiet_libraries
from epr_assets.report.results import Result, results_of
from epr_assets.serving.dual_encoder import DualEncoder
from epr_assets.steps.surrogate import stored_weights
from epr_assets.store.store import Store
from epr_assets.training.gradients import Batch
from epr_assets.training.loop import Batches
from epr_assets.training.loss import COSINE_SCALE
from epr_assets.training.neighbourhoods import Neighbourhoods


class ForOneEncoder:
    """Batches for two encoders, given to a shared one."""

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


class NoSurrogate(EprPlus):
    name, prefix = "no_surrogate", EPR.prefix
    description = "the shared encoder alone, with the labels, loss, epochs and rate of `epr`"
    teaching, labels, epoch_size = EPR.teaching, EPR.labels, EPR.epoch_size

    def batches(self, run: Pipeline, model: DualEncoder) -> Batches:
        return ForOneEncoder(EPR.batches(run, model))


class NoFit(EprPlus):
    name = "no_fit"
    description = "each of the surrogate's weights set to their mean"

    def batches(self, run: Pipeline, model: DualEncoder) -> Batches:
        weights = stored_weights(run)
        mean = fmean(weight for both in weights.values() for weight in both)
        return Neighbourhoods(model, run.data.pool, dict.fromkeys(weights, (mean, mean)))


class NoLookAlikes(EprPlus):
    name = "no_look_alikes"
    description = "a second helpful example in place of the one whose input looks alike"

    def batches(self, run: Pipeline, model: DualEncoder) -> Batches:
        return Neighbourhoods(model, run.data.pool, stored_weights(run), look_alikes=False)


VARIANTS = (NoSurrogate(), NoFit(), NoLookAlikes())


def parse(arguments: Sequence[str]) -> Request:
    asked = run_command.make_context("run", list(arguments)).params
    del asked["as_json"]
    (request,) = read_request(**asked)
    return request


def results(arguments: Sequence[str], compute: bool) -> list[Result]:
    with contextlib.closing(parse(arguments).pipeline) as run:
        run.store = Store(run.home.root / "parts")
        run.steps = {**run.steps, **{step.key: step for method in VARIANTS for step in chain_of(method)}}
        keys = [f"{method.name}/evaluation" for method in VARIANTS]
        for key in run.lineage(keys) if compute else ():
            run.materialize(key)
        return [result for key in keys for result in results_of(run.artifact(key))]


if __name__ == "__main__":
    quiet_libraries()
    for result in results(sys.argv[1:], compute=True):
        print("{method}: {metric} {value:.1%} ({low:.1%} to {high:.1%}), n = {n}".format_map(result.row))
