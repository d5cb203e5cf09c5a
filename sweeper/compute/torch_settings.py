"""Using torch in a process that belongs to the caller."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch


@contextmanager
def preserve_torch_settings() -> Iterator[None]:
    """On exit, restore the settings that `trainers.device.claim` changes."""
    thread_count = torch.get_num_threads()
    is_deterministic = torch.backends.cudnn.deterministic
    flushes_denormals = sys.float_info.min / 2 == 0  # torch has no getter for this.
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)
        torch.backends.cudnn.deterministic = is_deterministic
        torch.set_flush_denormal(flushes_denormals)


@contextmanager
def isolate_torch(thread_count: int) -> Iterator[None]:
    """Use `thread_count` threads, and a new process's gradient mode, dtype and device.

    On exit, restore those and the CPU's random state.
    """
    with preserve_torch_settings(), ExitStack() as stack:
        torch.set_num_threads(thread_count)
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.enter_context(torch.inference_mode(False))  # This also enables gradients.
        stack.enter_context(torch.autocast("cpu", enabled=False))
        if torch.get_default_device().type != "cpu":  # The context slows every operation.
            stack.enter_context(torch.device("cpu"))
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        yield
