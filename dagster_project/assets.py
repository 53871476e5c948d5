"""The asset graph: the dataset's `source`, an asset for each step of the pipeline, their checks, and the `report`."""

import inspect
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import dagster as dg

from dagster_project.runner import Runner, failing_plainly
from epr_assets.config.project import Project
from epr_assets.methods.table import default_methods
from epr_assets.pipeline.checks import ALSO_READS, Check, checks_on
from epr_assets.pipeline.graph import all_steps, direct_needs
from epr_assets.pipeline.request import steps_for, training_steps
from epr_assets.pipeline.step import Step

SOURCE, REPORT = "source", "report"

_SHARED_GROUPS = {
    "examples": "data",
    "evaluation_set": "data",
    "candidate_sets": "scoring",
    "lm_scores": "scoring",
    "registered_model": "serving",
    "promotion": "serving",
}


def asset_key(key: str) -> dg.AssetKey:
    return dg.AssetKey(key.split("/"))


@dataclass(frozen=True)
class Graph:
    """The steps and their edges, for the datasets of a plain `epr run`: those in epr.toml, or else `demo`."""

    partitions: dg.PartitionsDefinition
    steps: dict[str, Step]
    needs: dict[str, list[str]]
    """Each step's direct upstream. Where datasets register different methods, `registered_model` has each one's."""
    trained: list[str]
    """The steps that train and register a retriever."""
    compared: list[str]
    """The steps of a plain `epr run`."""
    offered: list[str]
    """The steps that the UI can run: all but those of costly methods that epr.toml does not name."""
    served: list[str]
    """The methods that the datasets register."""

    @classmethod
    def of(cls, project: Project) -> Self:
        every = [project.settings(name) for name in project.entries or ["demo"]]
        served = list(dict.fromkeys(settings.registry.method for settings in every))
        graphs = list(map(all_steps, served))
        compared = _union(steps_for(settings, default_methods(settings)) for settings in every)
        costly = {key for key, step in graphs[0].items() if step.method and step.method.costly}
        return cls(
            partitions=dg.StaticPartitionsDefinition(project.dataset_names),
            steps=graphs[0],
            needs={key: _union(direct_needs(graph, key) for graph in graphs) for key in graphs[0]},
            trained=_union(map(training_steps, every)),
            compared=compared,
            offered=[key for key in graphs[0] if key in compared or key not in costly],
            served=served,
        )


def build_assets(graph: Graph, runnable: Iterable[str]) -> list[dg.AssetsDefinition | dg.AssetSpec]:
    """Define every asset. Those outside `runnable` show in the lineage, but "Materialize all" leaves them out."""
    about = "The dataset's files and its settings in epr.toml. Its checks list what is out of date for each dataset."
    source = dg.AssetSpec(SOURCE, description=about, group_name="data", partitions_def=graph.partitions)
    runnable = set(runnable)
    steps = [_step_asset(graph, key) if key in runnable else _spec(graph, key) for key in graph.steps]
    return [source, *steps, _report_asset(graph)]


def build_checks(graph: Graph, keys: Iterable[str]) -> list[dg.AssetsDefinition]:
    """Define the checks on the given assets. They only warn, and stop no run."""
    # Partitioned checks are a preview in Dagster.
    with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
        return [_asset_check(graph, key, check) for key, check in _checks(graph, keys)]


def check_keys(graph: Graph, keys: Iterable[str]) -> list[dg.AssetCheckKey]:
    return [dg.AssetCheckKey(asset_key(key), check.__name__) for key, check in _checks(graph, keys)]


def _spec(graph: Graph, key: str) -> dg.AssetSpec:
    step, name = graph.steps[key], key.partition("/")[0]
    about = step.description
    if step.method and key.endswith("/prompts"):
        about += f" They are chosen by {step.method.description}."
    if key not in graph.offered:
        about += f" To run it from here, add {name} to evaluation.costly_methods in epr.toml."
    return dg.AssetSpec(
        asset_key(key),
        deps=map(asset_key, graph.needs[key] or [SOURCE]),
        description=about,
        group_name=_SHARED_GROUPS.get(key) or _method_group(graph, key),
        code_version=str(step.version),
        partitions_def=graph.partitions,
    )


def _method_group(graph: Graph, key: str) -> str:
    method = key.partition("/")[0]
    if key not in graph.compared:
        return f"other_methods/{method}"
    return method if method in graph.served else f"baselines/{method}"


def _step_asset(graph: Graph, key: str) -> dg.AssetsDefinition:
    step = graph.steps[key]
    # A run may register another method than the graph shows, so the steps that search its index wait for all others.
    waits = key == "registered_model" or key.startswith("vote/")

    @dg.multi_asset(
        name=key.replace("/", "__"),
        specs=[_spec(graph, key)],
        pool="models" if step.uses_models else None,
        op_tags={"dagster/priority": "-1"} if waits else None,
    )
    def compute(context: dg.AssetExecutionContext, runner: dg.ResourceParam[Runner]) -> dg.MaterializeResult[None]:
        return runner.materialize(context, key)

    return compute


def _report_asset(graph: Graph) -> dg.AssetsDefinition:
    """The report also shows other methods' results, so it runs last, but it depends only on those of a plain run."""
    feeding = {need for key in graph.compared for need in graph.needs[key]}
    results = [key for key in graph.compared if key.endswith("/evaluation") or ("/" in key and key not in feeding)]

    @dg.asset(
        name=REPORT,
        deps=map(asset_key, results),
        group_name="report",
        partitions_def=graph.partitions,
        op_tags={"dagster/priority": "-2"},
    )
    def report(runner: dg.ResourceParam[Runner]) -> dg.MaterializeResult[None]:
        """The dataset's methods side by side, and a link to the HTML page that holds every stored result."""
        return runner.write_report()

    return report


def _checks(graph: Graph, keys: Iterable[str]) -> list[tuple[str, Check]]:
    return [(key, check) for key in keys if key in graph.steps for check in checks_on(graph.steps[key])]


def _asset_check(graph: Graph, key: str, check: Check) -> dg.AssetsDefinition:
    spec = dg.AssetCheckSpec(
        check.__name__,
        asset=asset_key(key),
        description=inspect.getdoc(check),
        additional_deps=list(map(asset_key, ALSO_READS.get(check, []))),
        partitions_def=graph.partitions,
    )

    # Only a check that can be subset may give no result, as this one does where it cannot tell.
    @dg.multi_asset_check(name=f"{key.replace('/', '__')}__{check.__name__}", specs=[spec], can_subset=True)
    def compute(runner: dg.ResourceParam[Runner]) -> Iterator[dg.AssetCheckResult]:
        with failing_plainly():
            finding = check(runner.pipeline.context(key))
        if finding:
            severity = dg.AssetCheckSeverity.WARN
            yield dg.AssetCheckResult(passed=finding.passed, severity=severity, description=finding.message)

    return compute


def _union(lists: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(item for items in lists for item in items))
