"""Dagster's home, and the runs that were killed in it."""

import os
import socket
from pathlib import Path

import dagster as dg
import psutil

from epr_assets import files
from epr_assets.home import Home
from epr_assets.locks import locked

_PROCESS_TAG = "epr/process"
_CONFIGURATION = """\
telemetry:
  enabled: false
nux:
  enabled: false
"""


def prepare_home(home: Home) -> Path:
    """DAGSTER_HOME where it is set, else a folder in EPR_HOME. Without one, Dagster throws its history away."""
    folder = Path(os.environ.get("DAGSTER_HOME") or home.dagster).expanduser().resolve()
    if not (folder / "dagster.yaml").exists():
        with files.replacing(folder / "dagster.yaml") as draft:
            draft.write_text(_CONFIGURATION)
    return folder


def open_instance(home: Home) -> dg.DagsterInstance:
    """For runs in this process. Their output goes to the terminal alone, which spares starting processes to copy it."""
    from dagster._core.instance.ref import InstanceRef

    no_copy = {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"}
    # Two first starts at once would both create the tables.
    with locked(home.lock("dagster-setup"), "another run to set Dagster up"):
        reference = InstanceRef.from_dir(str(prepare_home(home)), overrides={"compute_logs": no_copy})
        instance = dg.DagsterInstance.from_ref(reference)
        fail_dead_runs(instance)
    return instance


def claim_run(instance: dg.DagsterInstance, run_id: str) -> None:
    instance.add_run_tags(run_id, {_PROCESS_TAG: f"{socket.gethostname()}:{os.getpid()}"})


def fail_dead_runs(instance: dg.DagsterInstance) -> None:
    """A killed run would otherwise count as running for ever."""
    for run in instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED])):
        host, _, pid = run.tags.get(_PROCESS_TAG, "").rpartition(":")
        if host == socket.gethostname() and not psutil.pid_exists(int(pid)):
            instance.report_run_failed(run, "Its process is gone. The next run carries on from what it finished.")
