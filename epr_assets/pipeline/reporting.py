"""The report is written from the store, and then copied to MLflow, which serves it over HTTP."""

from epr_assets.pipeline.pipeline import Resources
from epr_assets.report.write import PAGE, write_report
from epr_assets.tracking.registry import Registry
from epr_assets.tracking.runs import track_report


def publish_report(resources: Resources) -> tuple[str, str]:
    """Bring the report up to date, and give its fingerprint and the address at which MLflow shows it."""
    served = {}
    for dataset in {found.manifest.dataset for found in resources.store.stored(key="registered_model")}:
        registry = Registry(resources.mlflow, dataset)
        if champion := registry.champion():
            served[dataset] = registry.method(champion)
    fingerprint = write_report(resources.home, served)
    return fingerprint, f"{track_report(resources.mlflow, fingerprint, resources.home.report).link}/artifacts/{PAGE}"
