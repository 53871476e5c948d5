"""`epr clean` lists what it would remove, and asks first."""

import sys
from functools import partial

import click


@click.command()
@click.option("--yes", "-y", is_flag=True, help="Remove without asking.")
@click.option("--reports", is_flag=True, help="Also drop the report's results under other settings than today's.")
@click.option("--lm-cache", is_flag=True, help="Also remove LM scores and answers.")
@click.option("--purge", is_flag=True, help="Also forget the rows and customers that have left your files.")
def clean(yes: bool, reports: bool, lm_cache: bool, purge: bool) -> None:
    """Free what no current setting, report or registered model needs."""
    from tqdm import tqdm

    from dagster_project.instance import forget_errors
    from epr_assets.config.project import Project
    from epr_assets.home import Home
    from epr_assets.migrate import ROWS_IN_HISTORY
    from epr_assets.pipeline.cleaning import Removal, find_unneeded, without_runs
    from epr_assets.pipeline.purging import Purge

    project, home = Project.load(), Home.from_environment()
    with without_runs(home):
        paths = find_unneeded(project, home, reports, lm_cache)
        forgetting = Purge(project, home) if purge else None
        removals = []
        if forgetting:
            paths, removals = paths | forgetting.paths, forgetting.removals
        if forgetting and home.dagster.exists():
            everything = (flag := home.dagster / ROWS_IN_HISTORY).exists()
            what = "all of Dagster's history" if everything else "Dagster's logs, and its runs that met an error"
            removals.append(Removal(what, partial(forget_errors, home, everything)))
            paths |= {flag} if everything else set()
        removals += [Removal.of_path(path, home) for path in sorted(paths)]

        for one in removals:
            click.echo(f"{tqdm.format_sizeof(one.size, 'B') if one.size else '':>8}  {one.what}")
        total = tqdm.format_sizeof(sum(one.size for one in removals), "B")
        if removals and not (yes or (sys.stdin.isatty() and click.confirm(f"Remove these, and free {total}?"))):
            click.echo(f"Nothing was removed. Add --yes to remove these, and free {total}.")
            return
        for one in removals:
            one.run()
        click.echo(f"Freed {total}." if removals else "Nothing to remove.")
        if forgetting:
            forgetting.finish()
            click.echo("\n- ".join(["A purge cannot reach removed rows in:", *forgetting.out_of_reach]))
