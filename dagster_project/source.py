"""Each dataset's files and settings are the root of the lineage, as the observed asset `source`."""

from contextlib import closing

import dagster as dg

from epr_assets.config.project import Project
from epr_assets.home import Home
from epr_assets.pipeline.pipeline import Pipeline, Resources
from epr_assets.pipeline.staleness import source_version
from epr_assets.store import Store

SOURCE = dg.AssetKey("source")


def build_source(partitions: dg.PartitionsDefinition) -> dg.SourceAsset:
    about = "These are the dataset's files, and its settings in epr.toml. The sensor `freshness` observes them."

    @dg.observable_source_asset(description=about, group_name="data", partitions_def=partitions)
    def source() -> dg.DataVersionsByPartition:
        project, versions = Project.load(), {}
        for dataset in datasets_in_use(project):
            with closing(plain_pipeline(project, dataset)) as pipeline:
                versions[dataset] = dg.DataVersion(source_version(pipeline))
        return dg.DataVersionsByPartition(versions)

    return source


def observation(pipeline: Pipeline, metadata: dict[str, dg.MetadataValue] | None = None) -> dg.AssetObservation:
    files = {"files": ", ".join(map(str, pipeline.project.files(pipeline.dataset))) or "built in"}
    tags = {"dagster/data_version": source_version(pipeline)}
    return dg.AssetObservation(SOURCE, partition=pipeline.dataset, metadata={**files, **(metadata or {})}, tags=tags)


def datasets_in_use(project: Project) -> list[str]:
    """A benchmark that has never been run is left alone, since looking at it would download it."""
    store = Store(Home.from_environment().artifacts)
    return [name for name in project.dataset_names if project.files(name) or any(store.folders(name))]


def plain_pipeline(project: Project, dataset: str) -> Pipeline:
    """Open the dataset's pipeline under epr.toml alone."""
    return Pipeline(project, dataset, Resources.at(Home.from_environment()))
