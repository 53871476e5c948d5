"""What reaches the terminal: our progress bars, and none of the libraries' chatter or telemetry."""

import os
import sys
from collections.abc import Iterable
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


def quiet_mlflow() -> None:
    os.environ.update(_MLFLOW | dict(os.environ))


def quiet_onnx_runtime() -> None:
    os.environ.update(_ONNX_RUNTIME | dict(os.environ))


def cap_kernel_cache() -> None:
    """Torch reads these at its first product, so this one may follow its import."""
    os.environ.update(_KERNELS | dict(os.environ))


def quiet_libraries() -> None:
    os.environ.update(_MLFLOW | _ONNX_RUNTIME | _OTHERS | _KERNELS | dict(os.environ))


T = TypeVar("T")


def progress(items: Iterable[T], doing: str, total: int, unit: str) -> Iterable[T]:
    """Short jobs show nothing, and a log file gets a line only now and then."""
    from tqdm import tqdm

    interval = 0.5 if sys.stderr.isatty() else 30
    return tqdm(items, doing, total, unit=unit, delay=2, mininterval=interval, maxinterval=60, smoothing=0)
