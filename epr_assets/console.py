"""Defaults for the libraries in our process (no chatter, no telemetry, no spinning threads), and our progress bars.

Each default is an environment variable, so the user's own value wins and child processes inherit it.
"""

import ctypes
import math
import os
import platform
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

_MLFLOW = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # With MLflow's own default, a server that is down takes four minutes to be noticed.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
}
_ONNX_RUNTIME = {"ORT_DISABLE_TELEMETRY": "1"}
_OTHERS = {"DAGSTER_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "TRANSFORMERS_VERBOSITY": "error"}
# In bfloat16 on a CPU, torch keeps a kernel for each shape of product. Attention's vary, and would fill a gigabyte.
_KERNELS = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "384", "LRU_CACHE_CAPACITY": "384"}
# An idle thread spins for milliseconds by default, on a core that a neighbour's thread is waiting for. These are for
# GNU's OpenMP (torch and FAISS on Linux), for Intel's and LLVM's (Windows and macOS), and for NumPy's OpenBLAS.
_IDLE_THREADS = {"GOMP_SPINCOUNT": "2000", "KMP_BLOCKTIME": "0", "OPENBLAS_THREAD_TIMEOUT": "17"}
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def quiet_mlflow() -> None:
    os.environ.update(_MLFLOW | dict(os.environ))


def quiet_onnx_runtime() -> None:
    os.environ.update(_ONNX_RUNTIME | dict(os.environ))


def tune_for_torch() -> None:
    """Cap torch's cache of kernels, and have glibc keep freed tensors' pages. This may follow torch's import."""
    os.environ.update(_KERNELS | dict(os.environ))
    if platform.libc_ver()[0] == "glibc":
        # Pages that are handed back after each layer fault in again in the next, which costs a twentieth of scoring.
        for option, size in ((_M_TRIM_THRESHOLD, 128 << 20), (_M_MMAP_THRESHOLD, 32 << 20)):
            ctypes.CDLL(None).mallopt(option, size)


def quiet_libraries() -> None:
    """Set all defaults. Those for threads are read when a library is loaded, so this must precede the imports."""
    threads = {} if "OMP_WAIT_POLICY" in os.environ else dict(_IDLE_THREADS)
    if quota := cpu_quota():
        import psutil

        # torch's own default is a thread for each physical core, which a quota may lower and never raises.
        threads["OMP_NUM_THREADS"] = str(min(quota, psutil.cpu_count(logical=False) or quota))
    os.environ.update(_MLFLOW | _ONNX_RUNTIME | _OTHERS | _KERNELS | threads | dict(os.environ))


def cpu_quota(cgroup: Path = Path("/sys/fs/cgroup")) -> int | None:
    """Return the cores that a container's CPU limit pays for, if that is fewer than the process sees.

    OpenMP and ONNX Runtime ignore the limit, and would start a thread for each of the host's cores.
    """
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        # With no limit, cgroup v2 gives "max" and v1 gives -1.
        with suppress(OSError, ValueError):
            quota, period = (int(word) for name in names for word in (cgroup / name).read_text().split())
            if 0 < (cores := math.ceil(quota / period)) < len(os.sched_getaffinity(0)):
                return cores
    return None


T = TypeVar("T")


def progress(items: Iterable[T], doing: str, total: int, unit: str) -> Iterable[T]:
    """Short jobs show nothing, and a log file gets a line only now and then."""
    from tqdm import tqdm

    interval = 0.5 if sys.stderr.isatty() else 30
    return tqdm(items, doing, total, unit=unit, delay=2, mininterval=interval, maxinterval=60, smoothing=0)
