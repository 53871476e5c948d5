"""`registered_model` puts the served method's retriever in MLflow's registry."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

from pydantic import AfterValidator

from epr_assets.data.selection import TrainingData, content_hash
from epr_assets.errors import unknown
from epr_assets.evaluation.threshold import suggest_min_score
from epr_assets.lm.roles import FirstInferenceLM, InferenceLMs
from epr_assets.methods.method import SearchRanker
from epr_assets.methods.table import METHODS
from epr_assets.runtime.example import Example
from epr_assets.runtime.searcher import Searcher
from epr_assets.service import Service
from epr_assets.settings import Settings
from epr_assets.steps.examples import Examples
from epr_assets.steps.packers import Packers
from epr_assets.steps.step import step
from epr_assets.store import Artifact, Manifest, Summary
from epr_assets.tracking.registry import Model, Registry


def _servable(name: str) -> str:
    if name not in (servable := [method.name for method in METHODS.values() if method.servable]):
        raise unknown("registry.method", name, servable)
    return name


class ServedSettings(Settings):
    section = "registry"

    method: Annotated[str, AfterValidator(_servable)] = "epr"
    """The method that is registered and served: `epr`, `epr_plus`, `bm25`, `sbert`, `dr_bm25` or `cbr`."""


class RowSettings(Settings):
    section = "registry"

    all_rows: bool = False
    """Also serve the rows of the training file that are set aside as holdout or dev. Judging still leaves them out."""


@dataclass(frozen=True)
class MethodRuns:
    """This gives the id of a method's MLflow run, to which a new version is attached."""

    id_of: Callable[[str], str]


@dataclass(frozen=True)
class SetAside(Service):
    """These rows are served beside the pool, although no encoder learned from them."""

    data: TrainingData
    settings: RowSettings

    def identity(self) -> dict[str, object]:
        return self.settings.identity() | {"set_aside": content_hash(self.rows)} if self.settings.all_rows else {}

    @cached_property
    def rows(self) -> list[Example]:
        if not self.settings.all_rows:
            return []
        held, train = {example.input for example in self.data.holdout}, set(self.data.rows.examples)
        rows = {row for row in self.data.whole_file if row.input in held or row not in train}
        return sorted(rows, key=lambda row: row.id)


@dataclass(frozen=True)
class Assembly(Service):
    """This makes a model of a searcher, with today's template, budget and rows set aside."""

    packers: Packers
    set_aside: SetAside

    def model(self, method: str, searcher: Searcher) -> Model:
        packer = self.packers.of(self.packers.lms[0])
        packer.template.check(self.set_aside.rows)
        suggested = suggest_min_score(searcher, self.set_aside.data.holdout)
        return Model(method, searcher, replace(packer, suggested_min_score=suggested), self.set_aside.rows)


class RegisteredModel(Artifact):
    key = "registered_model"

    @property
    def version(self) -> int:
        return int(self.summary.values["version"])


def _is_in_mlflow(registered: RegisteredModel, registry: Registry) -> bool:
    return registry.find(registered.manifest.fingerprint) == registered.version


@step(RegisteredModel, holds=_is_in_mlflow, uses={InferenceLMs: FirstInferenceLM})
def registered_model(
    own: Manifest,
    examples: Examples,
    ranker: SearchRanker,
    assembly: Assembly,
    settings: ServedSettings,
    registry: Registry,
    runs: MethodRuns,
) -> Summary:
    """A version in MLflow's registry gets all that makes a prompt: encoders, index, pool, template and tokenizer."""
    version = registry.register(
        own.fingerprint,
        runs.id_of(settings.method),
        lambda: assembly.model(settings.method, ranker.searcher(examples.pool)),
    )
    return Summary(values={"model_uri": registry.uri(version), "version": version, "method": settings.method})
