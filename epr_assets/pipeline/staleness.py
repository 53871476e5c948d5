"""Dagster cannot see an edited file or setting by itself, so this tells it what has changed."""

from epr_assets import hashing
from epr_assets.pipeline.pipeline import Pipeline
from epr_assets.pipeline.plan import why_stale
from epr_assets.reads.data import TRAINING_DATA
from epr_assets.settings import RESULT_KEYS


def source_version(pipeline: Pipeline) -> str:
    """This changes with what the dataset's files hold, and with any setting that can change a result."""
    examples = [pipeline.fingerprint(key) for key in ("examples", "evaluation_set")]
    dataset = pipeline.resolver[TRAINING_DATA].dataset
    settings = {key: value for key, value in pipeline.settings.values.items() if key in RESULT_KEYS}
    return hashing.fingerprint(examples, settings, *filter(None, [dataset.instruction, dataset.tools]))


def ever_computed(pipeline: Pipeline) -> list[str]:
    computed = {found.manifest.key for found in pipeline.store.stored(pipeline.dataset)}
    return [key for key in pipeline.steps if key in computed]


def out_of_date(pipeline: Pipeline, key: str) -> str | None:
    """Say why the asset is not stored for today's examples and settings, or give None if it is."""
    return None if pipeline.stored(key) else why_stale(pipeline, key)
