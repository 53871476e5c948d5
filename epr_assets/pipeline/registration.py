"""`registered_model` puts the served method's retriever in MLflow's registry."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from epr_assets.data.outputs import are_labels
from epr_assets.pipeline.examples import Examples
from epr_assets.pipeline.index import searcher_of
from epr_assets.pipeline.step import StepContext, step
from epr_assets.reads.context import Context, Environment, Read, Resolved
from epr_assets.reads.data import TRAINING_DATA, content_hash
from epr_assets.reads.models import FIRST_TOKENIZER, PACKING, packer_for
from epr_assets.runtime.example import Example
from epr_assets.runtime.searcher import Searcher
from epr_assets.store import Artifact, Summary
from epr_assets.tracking.registry import Model

log = logging.getLogger(__name__)

KEPT_SHARE = 0.95


def _set_aside(ctx: Context, environment: Environment) -> list[Example]:
    return ctx[TRAINING_DATA].set_aside if ctx.settings.registry.all_rows else []


SET_ASIDE = Resolved([TRAINING_DATA, "registry.all_rows"], _set_aside, lambda rows: {"set_aside": content_hash(rows)})
"""The holdout and dev rows that a version serves beside the pool, although its encoder did not learn from them."""

ASSEMBLY: list[Read] = [TRAINING_DATA, SET_ASIDE, FIRST_TOKENIZER, *PACKING, "vote.max_error"]
"""What `assemble` reads: all that a version holds, apart from its way of searching."""


class RegisteredModel(Artifact):
    key = "registered_model"

    @property
    def version(self) -> int:
        return int(self.summary.values["version"])


def _is_in_mlflow(ctx: StepContext, registered: RegisteredModel) -> bool:
    return ctx.registry.find(registered.manifest.fingerprint) == registered.version


@step(RegisteredModel, needs=[Examples], reads=["registry.method", *ASSEMBLY], is_current=_is_in_mlflow)
def registered_model(ctx: StepContext, folder: Path, examples: Examples) -> Summary:
    """A version in MLflow's registry gets all that makes a prompt: encoders, index, pool, template and tokenizer."""
    method, registry = ctx.settings.registry.method, ctx.registry
    version = registry.register(
        ctx.manifest.fingerprint, ctx.mlflow_run(method), lambda: assemble(ctx, method, searcher_of(ctx, examples.pool))
    )
    return Summary(values={"model_uri": registry.uri(version), "version": version, "method": method})


def assemble(ctx: Context, method: str, searcher: Searcher, certify: bool = True) -> Model:
    """Make a servable model of a searcher over today's pool, with today's template, budget and rows set aside.

    Pass `certify=False` for an encoder that may have learned from today's calibration rows. Its vote then skips no LM.
    """
    from epr_assets.runtime.dense import DenseSearcher
    from epr_assets.training.certificate import calibrate
    from epr_assets.training.classes import find_suspects

    data, max_error = ctx[TRAINING_DATA], ctx.settings.vote.max_error
    packer = packer_for(ctx, ctx[FIRST_TOKENIZER], data.pool)
    packer = replace(packer, suggested_min_score=suggest_min_score(searcher, data.holdout))
    if max_error and certify:
        calibration = calibrate(searcher, data.calibration, max_error)
        log.log(logging.WARNING if calibration.certificate.threshold is None else logging.INFO, "%s", calibration)
        packer = replace(packer, certificate=calibration.certificate)
    if method == "epr_plus" and isinstance(searcher, DenseSearcher) and ctx[SET_ASIDE] and are_labels(data.pool):
        # The index step checked the pool's labels, but never saw the rows set aside.
        searcher = searcher.suspecting({suspect.example for suspect in find_suspects(data.pool + ctx[SET_ASIDE])})
    return Model(method, searcher, packer, ctx[SET_ASIDE])


def suggest_min_score(searcher: Searcher, holdout: Sequence[Example]) -> float | None:
    """Return the score that the best hit reaches for 95% of the holdout's inputs, rounded down to four places.

    Each searcher scores on a scale of its own, so no fixed `min_score` suits them all.
    """
    queries = {example.as_query() for example in holdout}
    best = sorted((hit.score for query in queries for hit in searcher.top(query, 1)), reverse=True)
    return math.floor(best[math.ceil(KEPT_SHARE * len(best)) - 1] * 1e4) / 1e4 if best else None
