"""Where and at what precision a worker computes."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

# The float32 numbers in a vector of a CPU that has AVX2.
LANES = 8


def claim(threads: int, gpu: bool) -> torch.device:
    """Confine this process to what it was granted, and return the device to train on."""
    torch.backends.cudnn.deterministic = True
    torch.set_num_threads(threads)
    # Adam's moments for an idle unit decay into denormals, which CPUs handle a hundred times slower.
    torch.set_flush_denormal(True)
    return torch.device("cuda" if gpu else "cpu")


@contextmanager
def one_thread() -> Iterator[None]:
    """For many small operations, where waking a second thread takes longer than the operation."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def gpu_trouble() -> str | None:
    """Why this torch cannot run a kernel on the GPU, if it cannot. It finds a GPU even if that is too old for it."""
    try:
        torch.ones(2, 2, device="cuda").matmul(torch.ones(2, device="cuda")).sum().item()
    except (RuntimeError, AssertionError) as error:
        return str(error).strip().partition("\n")[0]
    return None


def shared(array: NDArray[Any], device: torch.device | str = "cpu") -> Tensor:
    """`array` on `device`, with no copy on the CPU. It may be read-only, so never write to the result."""
    # Catching warnings is not safe among threads, so it is done only where torch would warn.
    with nullcontext() if array.flags.writeable else warnings.catch_warnings(action="ignore", category=UserWarning):
        return torch.from_numpy(array).to(device)


def mixed_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=_has_bfloat16(device), cache_enabled=False)


def rounded_for_products(values: Tensor) -> Tensor:
    """Float32 `values` in bfloat16, on a CPU whose matrix products are then three times as fast."""
    pays = values.dtype == torch.float32 and values.is_cpu and _has_bfloat16(values.device)
    return values.bfloat16() if pays else values


def padded_product(left: Tensor, right: Tensor) -> Tensor:
    """`torch.bmm`. A CPU takes up to twice as long in float32 if the columns do not fill its last vector."""
    columns = right.shape[2]
    if right.is_cpu and right.dtype == torch.float32 and columns > LANES and columns % LANES:
        return torch.bmm(left, pad(right, (0, -columns % LANES)))[..., :columns]
    return torch.bmm(left, right)


@cache
def _has_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))
