"""Picks the device and the precision, and recognises running out of memory on any device."""

from typing import TYPE_CHECKING, Literal

from epr_assets.errors import EprError

if TYPE_CHECKING:
    import torch

Precision = Literal["auto", "float32", "bfloat16"]


def pick_device(asked: str = "auto") -> "torch.device":
    import torch

    if asked == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if asked.startswith("cuda") and not torch.cuda.is_available():
        raise EprError(f"The device {asked!r} was asked for, but torch finds no CUDA device. Use 'auto' or 'cpu'.")
    return torch.device(asked)


def pick_dtype(asked: Precision, device: "torch.device") -> "torch.dtype":
    """Resolve `auto` to bfloat16 only where the hardware has it. Emulated, it is ten times slower than float32."""
    import torch

    if asked not in ("auto", "float32", "bfloat16"):
        raise EprError(f"Unknown precision {asked!r}. Use 'auto', 'float32' or 'bfloat16'.")
    if asked == "bfloat16" or (asked == "auto" and _has_native_bfloat16(device)):
        return torch.bfloat16
    return torch.float32


def products_in(dtype: "torch.dtype", device: "torch.device") -> "torch.autocast":
    """Within this context, a float32 model multiplies in that precision."""
    import torch

    return torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16)


def is_out_of_memory(error: BaseException) -> bool:
    import torch

    # The allocators of the CPU and of Apple's GPUs raise a plain RuntimeError.
    in_words = any(words in str(error) for words in ("can't allocate memory", "MPS backend out of memory"))
    return in_words or isinstance(error, torch.OutOfMemoryError | MemoryError)


def _has_native_bfloat16(device: "torch.device") -> bool:
    import torch

    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_tile")))
