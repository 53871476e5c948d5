"""Answers prompts with llama.cpp's server, from the same weights as our side.

For a fair comparison, the server must be compiled for this processor. A generic build leaves out its fast kernels.
"""

import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import requests
import torch
from requests.adapters import HTTPAdapter, Retry

from benchmarks.measure import Timing, timed
from benchmarks.to_gguf import convert
from tests.servers import HOST, free_port

PROGRAM = "llama-server"
_SLOTS = (1, 4, 16)
_SLOT_TOKENS = 1024


def runs(model: str, precision: str, prompts: Sequence[str], room: int) -> dict[int, Timing[list[str]]]:
    """Write the weights in this precision, and time the answers with each count of slots."""
    with TemporaryDirectory() as folder:
        convert(model, weights := Path(folder, "model.gguf"), precision)
        return {slots: _answer(weights, prompts, room, slots) for slots in _SLOTS}


def _answer(weights: Path, prompts: Sequence[str], room: int, slots: int) -> Timing[list[str]]:
    """Time greedy answers of one line, `slots` of them at once, on as many threads as torch has."""
    port = free_port()
    with requests.Session() as session:
        options = f"--host {HOST} --port {port} -t {torch.get_num_threads()} -np {slots} -c {slots * _SLOT_TOKENS}"
        # The server refuses connections, and then answers 503, until the model is loaded.
        patient = Retry(100, status_forcelist=[503], allowed_methods=None, backoff_factor=0.1, backoff_max=1)
        session.mount("http://", HTTPAdapter(pool_maxsize=slots, max_retries=patient))

        def one(prompt: str) -> str:
            body = {"prompt": prompt, "n_predict": room, "temperature": 0, "stop": ["\n"]}
            reply = session.post(f"http://{HOST}:{port}/completion", json=body)
            reply.raise_for_status()
            return str(reply.json()["content"])

        command = [PROGRAM, "-m", str(weights), *options.split()]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server, ThreadPoolExecutor(slots) as clients:
            try:
                return timed(lambda: list(clients.map(one, prompts)), repeats=1, warm_up=partial(one, "A"))
            finally:
                server.kill()
