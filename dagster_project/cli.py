"""The `epr` command: its subcommands are in `commands/`, and a user's mistake exits with 2 and no traceback."""

import atexit
import gc
import logging
import sys
from typing import Any

import click

from dagster_project.commands import files, run, serve, ui
from epr_assets.console import quiet_libraries
from epr_assets.errors import EprError, explaining_storage_faults


class _Mistake(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            with explaining_storage_faults("to EPR_HOME"):
                return super().invoke(ctx)
        except EprError as error:
            raise _Mistake(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="epr-assets")
def main() -> None:
    """Learn which few-shot examples help a language model, and retrieve them.

    State lives in EPR_HOME (default ./.epr), and settings in ./epr.toml.
    """
    quiet_libraries()
    # Python would otherwise spend its last seconds searching the libraries' objects for garbage.
    atexit.register(gc.freeze)
    log = logging.getLogger("epr_assets")
    log.handlers, log.propagate = [logging.StreamHandler(sys.stderr)], False
    log.setLevel(logging.INFO)


main.add_command(files.add)
main.add_command(run.run)
main.add_command(run.plan)
main.add_command(ui.ui)
main.add_command(serve.prompt)
main.add_command(serve.correct)
main.add_command(serve.serve)
main.add_command(serve.export)
main.add_command(files.evaluate)
main.add_command(files.suspects)
main.add_command(files.clean)
