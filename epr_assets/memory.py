"""A finished step gives its memory back to the system."""

import ctypes
import gc
import platform


def release_memory() -> None:
    """glibc keeps what each thread has freed, so an LM's gigabytes would otherwise add to those of training."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
