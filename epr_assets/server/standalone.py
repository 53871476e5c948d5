"""The command line of an export: `python -m epr_NAME serve`."""

import logging
from collections.abc import Callable
from pathlib import Path

import click

from epr_assets import files
from epr_assets.errors import EprError
from epr_assets.runtime.endpoint import endpoint
from epr_assets.runtime.retriever import Retriever
from epr_assets.server import app
from epr_assets.server.editing import Editor
from epr_assets.server.upstream import Upstream


def command(dataset: str, load: Callable[[Path], Retriever], settings: Path) -> click.Group:
    """Return the command. `settings` is the file in which `epr export` left the dataset's settings for serving."""

    @click.command()
    @click.option("--url", help="The base URL of the chat model's server. Without one, no chats are served.")
    @click.option("--key-variable", metavar="NAME", help="Holds that server's key. Default: a key for OpenAI alone.")
    @click.option(
        "--corrections", type=click.Path(path_type=Path), default=f"{dataset}.corrections.jsonl", show_default=True
    )
    @click.option("--port", type=click.IntRange(1, 65535), default=8400, show_default=True)
    @click.option("--host", default="127.0.0.1", show_default=True, help="Beyond loopback, it needs EPR_SERVE_TOKEN.")
    def serve(url: str | None, key_variable: str | None, corrections: Path, port: int, host: str) -> None:
        """Serve the retriever over HTTP. With EPR_EDIT_TOKEN set, it takes corrections."""

        def served() -> dict[str, app.Served]:
            saved = files.read_json(settings)
            upstream = Upstream(endpoint(url, key_variable), **saved["upstream"]) if url else None
            return {dataset: app.Served(Editor(load(corrections), **saved["editor"]), upstream)}

        # Only our own log: the HTTP client's would name each call.
        logging.basicConfig(format="%(message)s")
        app.log.setLevel(logging.INFO)
        try:
            app.serve(served, host, port)
        except EprError as error:
            raise click.UsageError(str(error)) from None

    return click.Group(commands=[serve])
