"""`epr run` and `epr plan`, which take the same arguments."""

import json
import logging
import uuid
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    import dagster as dg

    from dagster_project.commands.outcome import Outcome
    from epr_assets.pipeline.request import Request

log = logging.getLogger("epr_assets")


def _run_options(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.argument("datasets", metavar="[DATASET]...", nargs=-1),
        click.option("--profile", type=click.Choice(["quick", "full", "paper"]), help="Default: quick."),
        click.option(
            "--method", "methods", metavar="M", multiple=True, help="Default: the baselines, bm25 and the served one."
        ),
        click.option("--shots", metavar="N,N", multiple=True, help="Compare these counts of examples, as in 1,2,4,8."),
        click.option("--set", "assignments", metavar="KEY=VALUE", multiple=True, help="Override a setting."),
        click.option("--json", "as_json", is_flag=True, help="Print one JSON object."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@_run_options
def run(as_json: bool, **request: Any) -> None:
    """Train, evaluate, register and report.

    With no DATASET: those in epr.toml, else demo.
    """
    from dagster_project.commands.outcome import print_json
    from dagster_project.instance import open_instance
    from epr_assets.pipeline.request import read_request
    from epr_assets.report.write import PAGE

    first, *others = read_request(**request)
    # A mistake in a later dataset's files should not wait for the first dataset's run to end.
    for other in others:
        for key in other.keys:
            other.pipeline.fingerprint(key)
    resources = first.pipeline.resources
    with open_instance(resources.home) as instance, closing(resources.models):
        outcomes = [_run_dataset(one, instance, as_json) for one in (first, *others)]
    if as_json:
        print_json(outcomes)
    log.info("Report: %s", resources.home.report / PAGE)


@click.command()
@_run_options
def plan(as_json: bool, **request: Any) -> None:
    """Say what `run` would compute, why, and how many tokens and how much time that takes."""
    from epr_assets.pipeline.plan import plan_json, plan_request, plan_text
    from epr_assets.pipeline.request import read_request

    requests = read_request(**request)
    with closing(requests[0].pipeline.resources.models):
        plans = {one.pipeline.dataset: plan_request(one) for one in requests}
    click.echo(json.dumps(plan_json(plans)) if as_json else "\n".join(map(plan_text, plans, plans.values())))


def _run_dataset(request: "Request", instance: "dg.DagsterInstance", as_json: bool) -> "Outcome":
    """Launch one Dagster run for each count of examples, and print what they found."""
    import dagster as dg

    from dagster_project.assets import REPORT
    from dagster_project.commands.outcome import Outcome
    from dagster_project.jobs import launch

    outcome = Outcome(request.parts, instance)

    @dg.success_hook
    def print_table_once_known(context: dg.HookContext) -> None:
        if context.op.name.endswith("evaluation") and outcome.has_all_results():
            click.echo(outcome.table_once(), nl=False)

    hooks = set() if as_json else {print_table_once_known}
    try:
        for part in request.parts:
            if request.shots and any(key.endswith("/evaluation") for key in part.keys):
                log.info("%s: prompt.max_examples = %s", outcome.dataset, part.pipeline.settings.prompt.max_examples)
            keys = [*part.keys, REPORT] if part is request.parts[-1] else part.keys
            outcome.run_ids.append(str(uuid.uuid4()))
            launch(replace(part, keys=keys), instance, outcome.run_ids[-1], hooks, request)
    finally:
        # Results that were finished are shown even if a later step, such as promotion, has failed.
        outcome.read()
        if not as_json:
            click.echo(outcome.table_once() + outcome.closing_words(), nl=False)
    return outcome
