import os
import shutil
import sys
from contextlib import closing
from unittest.mock import patch

import pytest
import torch
from distributed import Client, LocalCluster

from epr_assets.errors import EprError
from epr_assets.lm import workers
from epr_assets.lm.local.lm import LocalLM
from epr_assets.lm.workers import Shards, WorkerLM, thread_count
from tests.servers import HOST, dask_scheduler, dask_worker, free_port
from tests.tiny_models import save_tiny_lm

PAIRS = [
    (f"alarm {d}\t[IN:ALARM {d} ]\n", f"wake me at {q}\t", f"[IN:ALARM {q} ]") for q in range(30) for d in range(40)
]
PROMPTS = [f"wake me at {hour}\t" for hour in range(40)]


def drain(shards):
    return [shards.take(workers=1) for _ in iter(lambda: shards.left, 0)]


def test_equal_keys_share_a_shard_unless_they_overfill_it():
    shards = Shards("abcabcdddddd", size=5)
    assert drain(shards) == [[0, 3, 1, 4], [2, 5], [6, 7, 8, 9, 10], [11]]


def test_shards_grow_by_steps_and_fit_the_slowest_worker():
    shards = Shards(range(10_000), size=100)
    shards.record("fast", 100, seconds=0.01)
    assert len(shards.take(2)) == 200
    shards.record("slow", 200, seconds=40)
    shards.record("fast", 200, seconds=0.01)
    assert len(shards.take(2)) == 50


def test_shards_stop_growing_and_the_rest_is_shared_out():
    shards = Shards(range(5000), size=100)
    for _ in range(20):
        shards.record("fast", 100, seconds=0)
    assert len(shards.take(workers=1)) == 3200
    assert len(shards.take(workers=4)) == 450


@pytest.mark.parametrize(("asked", "neighbours", "expected"), [(1, 0, 8), (1, 2, 2), (1, 20, 1), (3, 0, 3)])
def test_workers_share_their_hosts_cores_unless_threads_were_asked_for(monkeypatch, asked, neighbours, expected):
    monkeypatch.setattr("dask.system.CPU_COUNT", 16)
    monkeypatch.setattr("psutil.cpu_count", lambda logical: 8)
    monkeypatch.setenv("MKL_NUM_THREADS", "1")
    monkeypatch.setenv("OMP_NUM_THREADS", str(asked))
    here = [f"tcp://here:{port}" for port in range(1, neighbours + 2)]
    assert thread_count(here[0], [*here, "tcp://elsewhere:1"]) == expected


@pytest.mark.slow
def test_a_nanny_does_not_hold_its_worker_to_one_thread(model):
    options = {"n_workers": 1, "threads_per_worker": 1, "host": HOST, "dashboard_address": f"{HOST}:0"}
    with (
        patch.dict(os.environ, OMP_NUM_THREADS="2"),
        LocalCluster(memory_limit=0, **options) as cluster,
        connect(cluster.scheduler_address, model) as lm,
    ):
        found = lm._distribute(
            lambda *_: [(os.environ["MKL_NUM_THREADS"], torch.get_num_threads())], [0], Shards([0], 1)
        )
        assert list(found) == [(0, ("1", 2))]


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(EprError, match=r"epr-assets\[dask\]"):
        WorkerLM(f"tcp://{HOST}:{free_port()}", "m")


@pytest.mark.parametrize(
    "address", ["", f"tcp://{HOST}:port", f"tcp://{HOST}:{free_port()}"], ids=["none", "bad", "shut"]
)
def test_an_unreachable_scheduler_is_an_error(monkeypatch, address):
    monkeypatch.setattr(workers, "CONNECT_SECONDS", 0.2)
    with pytest.raises(EprError, match=r"lm\.scheduler"):
        WorkerLM(address, "m")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_tiny_lm(tmp_path_factory.mktemp("lm"))


@pytest.fixture(scope="module")
def local_scores(model):
    return pytest.approx(LocalLM(model, "float32", device="cpu").score(PAIRS), abs=1e-3)


@pytest.fixture(scope="module")
def address():
    with dask_scheduler() as (address, _), dask_worker(address, threads=2), dask_worker(address, threads=2):
        yield address


def connect(address, model):
    return closing(WorkerLM(address, model, "float32", device="cpu"))


@pytest.mark.slow
def test_two_workers_give_the_local_result(address, model, local_scores):
    with connect(address, model) as lm, Client(address, set_as_default=False) as client:
        assert lm.score(PAIRS) == local_scores
        assert lm.generate(PROMPTS, 6, "e") == LocalLM(model, "float32", device="cpu").generate(PROMPTS, 6, "e")
        assert lm.score([]) == []
        assert lm.describe()["dtype"] == "float32"
        assert list(client.run(lambda dask_worker: dask_worker.state.executed_count > 0).values()) == [True, True]


@pytest.mark.slow
def test_a_worker_loads_its_model_once(address, tmp_path):
    model = save_tiny_lm(tmp_path / "lm")
    with connect(address, model) as lm:
        first = lm.score(PAIRS[:400])
        shutil.rmtree(model)
        assert lm.score(PAIRS[:400]) == pytest.approx(first, abs=1e-3)


@pytest.mark.slow
def test_a_workers_own_message_comes_back(address, tmp_path):
    with connect(address, str(tmp_path / "absent")) as lm, pytest.raises(EprError, match=r"^Cannot load the model"):
        lm.score(PAIRS)


@pytest.mark.slow
def test_a_killed_workers_shards_are_done_again(model, local_scores):
    with dask_scheduler() as (address, _), dask_worker(address), dask_worker(address) as victim:
        with connect(address, model) as lm:
            results = lm.iter_scores(PAIRS)
            received = [next(results)]
            victim.kill()
            received += results
        assert [position for position, _ in sorted(received)] == list(range(len(PAIRS)))
        assert [score for _, score in sorted(received)] == local_scores


@pytest.mark.slow
@pytest.mark.parametrize(("lost", "message"), [("worker", "no workers"), ("scheduler", "Dask scheduler")])
def test_losing_the_whole_cluster_is_an_error(monkeypatch, model, lost, message):
    monkeypatch.setattr(workers, "CONNECT_SECONDS", 3)
    monkeypatch.setattr(workers, "NO_WORKERS_SECONDS", 3)
    with dask_scheduler() as (address, scheduler), dask_worker(address) as worker, connect(address, model) as lm:
        results = lm.iter_scores(PAIRS)
        next(results)
        (worker if lost == "worker" else scheduler).kill()
        with pytest.raises(EprError, match=message):
            list(results)
