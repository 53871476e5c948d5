"""`epr ui` runs Dagster's and MLflow's servers, and stops all their processes when it ends."""

import logging
import os
import signal
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import click
import psutil

from dagster_project.commands import PORT
from epr_assets.errors import EprError
from epr_assets.home import Home
from epr_assets.tracking.server import DEFAULT_PORT, TrackingServer

_HOST = "127.0.0.1"
# Windows has no SIGHUP, and only Windows has SIGBREAK.
_ENDINGS = [ending for ending in signal.Signals if ending.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")]
_MARK = "EPR_UI_SERVER"
_MODULE = "dagster_project.definitions"

log = logging.getLogger("epr_assets")


@click.command()
@click.option("--port", type=PORT, default=3000, show_default=True, help="Dagster's port.")
@click.option("--mlflow-port", type=PORT, default=DEFAULT_PORT, show_default=True, help="MLflow's port.")
def ui(port: int, mlflow_port: int) -> None:
    """Serve Dagster and MLflow on 127.0.0.1, with the daemon for schedules."""
    from dagster_project.instance import open_instance, prepare_home
    from epr_assets.config.project import Project

    home = Home.from_environment()
    configuration = Project.load().file
    loaded = _definitions_stamp(configuration)
    tracking = TrackingServer(home)
    _require_free({"--port": port} if tracking.is_remote else {"--port": port, "--mlflow-port": mlflow_port})
    with open_instance(home):
        pass
    os.environ |= {"EPR_HOME": str(home.root), "DAGSTER_HOME": str(prepare_home(home))}
    # A tick that finds a changed file reads it, which can take longer than Dagster's default limit of a minute.
    for limit in ("DAGSTER_SENSOR_GRPC_TIMEOUT_SECONDS", "DAGSTER_SCHEDULE_GRPC_TIMEOUT_SECONDS"):
        os.environ.setdefault(limit, "3600")
    commands = {"Dagster": ["dagster", "dev", "-m", _MODULE, "-h", _HOST, "-p", str(port), "--log-level", "warning"]}
    if not tracking.is_remote:
        tracking.prepare_ui(mlflow_port)
        # MLflow's job runner serves its GenAI features alone, and would start several more processes.
        os.environ.setdefault("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
        commands["MLflow"] = [
            *("mlflow", "server", "--backend-store-uri", tracking.uri, "--host", _HOST, "--port", str(mlflow_port)),
            *("--artifacts-destination", str(home.mlflow / "artifacts"), "--workers", "1"),
            *("--uvicorn-opts", "--log-level warning"),
        ]
    for ending in _ENDINGS:
        signal.signal(ending, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        servers = {name: stack.enter_context(_running(command)) for name, command in commands.items()}
        log.info("Dagster: http://%s:%d\nMLflow:  %s", _HOST, port, tracking.link(""))
        for dataset, link in ({} if tracking.is_remote else tracking.experiment_links()).items():
            log.info("  the runs of %s: %s", dataset, link)
        log.info("Press Ctrl-C to stop.")
        while not (stopped := [name for name, server in servers.items() if server.poll() is not None]):
            time.sleep(1)
            saved = _definitions_stamp(configuration)
            if saved != loaded and _reload(port):
                loaded = saved
        raise EprError(f"{stopped[0]} has stopped. Its output above gives the cause.")


def _require_free(ports: dict[str, int]) -> None:
    with ExitStack() as held:
        for flag, port in ports.items():
            try:
                held.enter_context(socket.create_server((_HOST, port)))
            except OSError as error:
                raise EprError(f"Port {port} is taken. Stop what uses it, or choose another with {flag}.") from error


@contextmanager
def _running(command: list[str]) -> Iterator[subprocess.Popen[bytes]]:
    """A server's processes are found by a mark in their environment, which they keep when their parent has gone."""
    mark = uuid.uuid4().hex
    server = subprocess.Popen(
        [sys.executable, "-W", "ignore", "-m", *command], stdout=sys.stderr, env=os.environ | {_MARK: mark}
    )
    try:
        yield server
    finally:
        # A second Ctrl-C, or the terminal's closing, must not cut this short.
        for ending in _ENDINGS:
            signal.signal(ending, signal.SIG_IGN)
        server.terminate()
        with suppress(subprocess.TimeoutExpired):
            server.wait(20)
        for stop in (psutil.Process.terminate, psutil.Process.kill):
            left = [one for one in psutil.process_iter(["environ"]) if (one.info["environ"] or {}).get(_MARK) == mark]
            for process in left:
                with suppress(psutil.NoSuchProcess):
                    stop(process)
            psutil.wait_procs(left, timeout=5)


def _definitions_stamp(configuration: Path) -> object:
    """Changes when epr.toml is saved, or a built-in dataset first runs and so needs its checks defined."""
    from epr_assets.data.built_in import BUILT_IN

    saved = configuration.stat().st_mtime_ns if configuration.exists() else None
    return saved, [(Home.from_environment().artifacts / name).exists() for name in BUILT_IN]


def _reload(port: int) -> bool:
    """Datasets and schedules are part of the definitions, so Dagster loads those again. False means try later."""
    from dagster_graphql import DagsterGraphQLClient, DagsterGraphQLClientError

    from epr_assets.config.project import FILE_NAME, Project

    try:
        Project.load()
    except EprError as error:
        log.warning("%s", error)
        return True
    try:
        DagsterGraphQLClient(_HOST, port).reload_repository_location(_MODULE)
    except DagsterGraphQLClientError:
        return False
    log.info("Reloaded the datasets and settings of %s.", FILE_NAME)
    return True
