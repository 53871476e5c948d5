"""Dagster's history: where it is kept, how killed runs are marked as failed, and what a purge takes out of it."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import dagster as dg

from epr_assets import files
from epr_assets.errors import EprError
from epr_assets.home import Home, is_locked, locked

_LONGEST_START = timedelta(minutes=15)
_CONFIGURATION = """\
telemetry:
  enabled: false
nux:
  enabled: false
"""
_NO_CAPTURE = {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"}
"""The value that Dagster's manual gives for `compute_logs` in dagster.yaml. Capture would hide the terminal."""


def prepare_home(home: Home) -> Path:
    """Return DAGSTER_HOME if it is set, else a folder in EPR_HOME. Without one, Dagster throws its history away."""
    folder = Path(os.environ.get("DAGSTER_HOME") or home.dagster).expanduser().resolve()
    if not (folder / "dagster.yaml").exists():
        with files.replacing(folder / "dagster.yaml") as draft:
            draft.write_text(_CONFIGURATION)
    return folder


@contextmanager
def open_instance(home: Home) -> Iterator[dg.DagsterInstance]:
    """Open Dagster for runs in this process. Their output goes straight to the terminal."""
    from sqlalchemy.exc import DatabaseError

    folder = prepare_home(home)
    try:
        # Two first starts at once would both create the tables.
        with locked(home.lock("dagster-setup"), "another run to set Dagster up"):
            instance = dg.DagsterInstance.local_temp(str(folder), overrides={"compute_logs": _NO_CAPTURE})
            fail_dead_runs(instance, home)
        try:
            yield instance
        finally:
            instance.dispose()
    except DatabaseError as error:
        # SQLite reports a damaged file by the base class, and a full disk or a busy file by its subclasses.
        if type(error.orig) is not sqlite3.DatabaseError:
            raise
        raise EprError(
            f"Dagster's database in {folder} is damaged: {error.orig}. Restore that folder, or move it away to start "
            "with an empty history. Results and models are not in it."
        ) from None


@contextmanager
def claiming(run_id: str, home: Home) -> Iterator[None]:
    """A run holds a lock of its own for as long as it lives, in whatever container that is."""
    lock = home.lock(f"run-{run_id}")
    with ExitStack() as held:
        with locked(home.lock("start"), "`epr clean` to end"):
            held.enter_context(locked(lock, "a look at whether this run lives"))
        held.callback(lock.unlink, missing_ok=True)
        yield


def fail_dead_runs(instance: dg.DagsterInstance, home: Home) -> None:
    """A killed run would otherwise count as running for ever. It leaves its lock file behind, held by no one."""
    for run in _runs(instance, dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED])):
        lock = home.lock(f"run-{run.run_id}")
        if lock.exists() and not is_locked(lock):
            instance.report_run_failed(run, "Its process is gone. The next run carries on from what it finished.")
            lock.unlink(missing_ok=True)
    # A run takes its lock only once it has started.
    long_ago = datetime.now(UTC) - _LONGEST_START
    for run in _runs(instance, dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTING], updated_before=long_ago)):
        instance.report_run_failed(run, "It never started.")


def forget_errors(home: Home, everything: bool = False) -> None:
    """Delete all in Dagster's history that could quote a user's row: runs that met an error, ticks and logs.

    `everything` wipes the whole history. One outside EPR_HOME is left alone, since other projects may share it.
    """
    faults = {dg.DagsterEventType.STEP_FAILURE, dg.DagsterEventType.STEP_UP_FOR_RETRY, dg.DagsterEventType.RUN_FAILURE}
    if prepare_home(home) != home.dagster:
        return
    with open_instance(home) as instance:
        if everything:
            instance.wipe()
        for run in _runs(instance, dg.RunsFilter()):
            if instance.all_logs(run.run_id, of_type=faults):
                instance.delete_run(run.run_id)
        for state in instance.all_instigator_state():
            instance.purge_ticks(state.instigator_origin_id, state.selector_id, time.time() + 1)
    files.remove(home.dagster / "storage")


def _runs(instance: dg.DagsterInstance, which: dg.RunsFilter) -> list[dg.DagsterRun]:
    return [record.dagster_run for record in instance.get_run_records(which)]
