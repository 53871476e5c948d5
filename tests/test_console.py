"""The defaults that the command gives to the libraries' threads."""

import os
import subprocess
import sys

import pytest

from epr_assets import console


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "200000 100000\n"}, 2),
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu.max": "max 100000\n"}, None),
        ({"cpu.max": "1600000 100000\n"}, None),
        ({"cpu/cpu.cfs_quota_us": "250000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None),
        ({}, None),
    ],
)
def test_a_containers_quota_counts_where_it_is_below_the_visible_cores(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert console.cpu_quota(tmp_path) == cores


@pytest.mark.parametrize(
    ("given", "threads", "limits_spinning"),
    [({}, "2", True), ({"OMP_NUM_THREADS": "5"}, "5", True), ({"OMP_WAIT_POLICY": "ACTIVE"}, "2", False)],
)
def test_threads_follow_the_quota_and_do_not_spin_unless_the_user_chose(monkeypatch, given, threads, limits_spinning):
    monkeypatch.setattr(os, "environ", dict(given))
    monkeypatch.setattr(console, "cpu_quota", lambda: 2)
    monkeypatch.setattr("psutil.cpu_count", lambda logical: 8)
    console.quiet_libraries()
    assert (os.environ["OMP_NUM_THREADS"], "GOMP_SPINCOUNT" in os.environ) == (threads, limits_spinning)


def test_the_command_loads_no_thread_pool_before_it_has_set_their_defaults():
    code = "import sys, dagster_project.cli; print({'numpy', 'faiss', 'torch'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
