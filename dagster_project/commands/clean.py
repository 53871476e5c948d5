"""`epr clean` lists what it would remove, and asks first."""

import sys
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

import click

from epr_assets import files
from epr_assets.errors import EprError
from epr_assets.home import Home, is_locked, locked
from epr_assets.tracking.registry import Registry

_ELSEWHERE = """\
Removed rows may remain in:
- the LM cache, as answers to them (`epr clean --lm-cache` removes it);
- the sample rows in Dagster's history ({dagster});
- the weights of an encoder that was trained on them, until a retrained version is champion;
- the files of model versions that were deleted by hand, which MLflow keeps;
- the results and models of datasets that epr.toml no longer names;
- saved retrievers, running applications, backups, and the logs of a served LM's provider."""


@click.command()
@click.option("--yes", "-y", is_flag=True, help="Remove without asking.")
@click.option("--reports", is_flag=True, help="Also drop the report's results under other settings than today's.")
@click.option("--lm-cache", is_flag=True, help="Also remove LM scores and answers.")
@click.option("--purge", is_flag=True, help="Also remove results and model versions with rows that left your files.")
def clean(yes: bool, reports: bool, lm_cache: bool, purge: bool) -> None:
    """Free what no current setting, report or registered model needs."""
    from tqdm import tqdm

    from epr_assets.pipeline.pipeline import Resources
    from epr_assets.pipeline.reporting import publish_report

    home = Home.from_environment()
    paths, versions = _find(home, reports, lm_cache, purge)
    if paths or versions:
        sizes = {path: _size(path) for path in paths}
        for path, size in sizes.items():
            click.echo(f"{tqdm.format_sizeof(size, 'B'):>8}  {path.relative_to(home.root)}")
        for uri in versions:
            click.echo(f"{'version':>8}  {uri}")
        total = tqdm.format_sizeof(sum(sizes.values()), "B") + (f" and {len(versions)} versions" if versions else "")
        if not (yes or (sys.stdin.isatty() and click.confirm(f"Remove these {total}?"))):
            click.echo(f"Nothing was removed. Add --yes to free these {total}.")
            return
        _remove(home, paths, versions, (reports, lm_cache, purge))
        click.echo(f"Freed {total}.")
    else:
        click.echo("Nothing to remove.")
    if purge:
        if home.report.exists():
            publish_report(Resources.at(home))
        click.echo(_ELSEWHERE.format(dagster=home.dagster))


def _find(home: Home, reports: bool, lm_cache: bool, purge: bool) -> tuple[list[Path], dict[str, tuple[Registry, int]]]:
    """Give the paths to remove, and the model versions by their addresses."""
    from epr_assets.config.project import Project
    from epr_assets.pipeline.cleaning import find_unneeded
    from epr_assets.pipeline.pipeline import Pipeline, Resources
    from epr_assets.pipeline.purging import find_purge

    project = Project.load()
    paths = set(find_unneeded(project, home, reports, lm_cache))
    versions: dict[str, tuple[Registry, int]] = {}
    for dataset in filter(project.files, project.dataset_names if purge else ()):
        with closing(Pipeline(project, dataset, Resources.at(home))) as pipeline:
            found, registry = find_purge(pipeline), pipeline.registry
        paths |= set(found.folders)
        versions |= {registry.uri(number): (registry, number) for number in found.versions}
    return sorted(paths), versions


def _remove(
    home: Home, paths: list[Path], versions: Mapping[str, tuple[Registry, int]], flags: tuple[bool, bool, bool]
) -> None:
    """No run can start meanwhile. One may have come and gone since the listing, so only what is still listed goes."""
    with locked(home.lock("start"), "a run to start"):
        if any(is_locked(path) for path in home.locks.glob("*.lock") if path != home.lock("start")):
            raise EprError("A run is under way, and may need some of these. Clean once it has ended.")
        paths_now, versions_now = _find(home, *flags)
        for path in set(paths) & set(paths_now):
            files.remove(path)
        for uri in versions.keys() & versions_now.keys():
            registry, number = versions[uri]
            registry.delete(number)


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())
