"""`epr serve` loads the champions, and serves them until it is stopped."""

import logging
import signal
from collections.abc import Sequence
from contextlib import suppress

from epr_assets import PromptRetriever
from epr_assets.config.project import Project
from epr_assets.config.schema import AllSettings
from epr_assets.errors import EprError
from epr_assets.home import Home
from epr_assets.lm.served.checks import read_key
from epr_assets.lm.settings import ServerSettings
from epr_assets.server.app import Served, listen, make_app, make_server
from epr_assets.server.guard import TOKEN_VARIABLE, Access
from epr_assets.server.upstream import Upstream
from epr_assets.tracking.registry import champion_uri, datasets_with_a_champion
from epr_assets.tracking.server import TrackingServer

_FOLLOW_SECONDS = 2

log = logging.getLogger("epr_assets")


def serve_champions(names: Sequence[str], host: str, port: int) -> None:
    access, project = Access(host, read_key(TOKEN_VARIABLE)), Project.load()
    with listen(host, port) as listener:
        datasets = {name: _load(name, project, access) for name in _with_champions(names)}
        address = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        for name, served in datasets.items():
            chat = f"chats go on to {served.upstream.url}" if served.upstream else "no chats, as server.url is not set"
            log.info("%s/%s: version %s; %s.", address, name, served.retriever.version, chat)
        log.info("Press Ctrl-C to stop.")
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            make_server(make_app(datasets, access)).run([listener])


def _with_champions(names: Sequence[str]) -> list[str]:
    found = datasets_with_a_champion(TrackingServer(Home.from_environment()))
    remedy = "Make one with `epr run`, or point EPR_HOME or MLFLOW_TRACKING_URI to where it is."
    if not found:
        raise EprError(f"No dataset has a champion. {remedy}")
    if missing := [name for name in names if name not in found]:
        raise EprError(f"{missing[0]!r} has no champion. {remedy} These have one: {', '.join(found)}.")
    return list(dict.fromkeys(names or found))


def _load(name: str, project: Project, access: Access) -> Served:
    # A machine that only serves needs no table for the dataset in its epr.toml.
    settings = project.settings(name) if name in project.dataset_names else AllSettings(project.values)
    upstream = Upstream.from_settings(settings.get(ServerSettings))
    if upstream and access.token and upstream.key == access.token:
        raise EprError(
            f"{TOKEN_VARIABLE} is also the key in {upstream.key_variable}, so callers would hold your key, and "
            f"server.url your token. Put a secret of its own in {TOKEN_VARIABLE}."
        )
    return Served(PromptRetriever.load(champion_uri(name), follow=_FOLLOW_SECONDS), upstream)
