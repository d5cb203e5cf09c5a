"""Running a training step as a CUDA graph. This is nearly all the code that only a GPU runs."""

import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch

# The first steps run eagerly, which makes the buffers that the graph then records.
EAGER_STEPS = 3


class Replayed:
    """Calls `step`, which takes nothing from the host, on a stream of its own. On a CPU it just calls it.

    A GPU runs a small step faster than Python can ask for its kernels one by one. A graph asks for them all at once.
    If the step cannot be recorded, it goes on eagerly, and `failure` says why.
    """

    def __init__(self, step: Callable[[], None], device: torch.device) -> None:
        self._step, self._calls = step, 0
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._graph: torch.cuda.CUDAGraph | None = None
        self.failure: str | None = None

    @property
    def is_replayed(self) -> bool:
        return self._graph is not None

    def __call__(self) -> None:
        if self._stream is None:
            return self._step()
        self._calls += 1
        if self._calls == EAGER_STEPS:
            return self._step_and_look_for_draws()
        if self._calls == EAGER_STEPS + 1 and not self.failure:
            self._record()
        with torch.cuda.stream(self._stream):
            return self._graph.replay() if self._graph else self._step()

    def _step_and_look_for_draws(self) -> None:
        """A graph would repeat for ever what was drawn on the host as it was recorded, such as which layers to skip."""
        before = _next_draws()
        with torch.cuda.stream(self._stream):
            self._step()
        if _next_draws() != before:
            self.failure = "it draws random numbers on the CPU"

    def _record(self) -> None:
        """Recording runs nothing, so a failure leaves the weights as they were."""
        graph, before = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        try:
            with torch.cuda.graph(graph, stream=self._stream), _waits_refused():
                self._step()
            self._graph = graph
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            # Ending the recording may fail too, and that error would hide the cause.
            cause = error.__context__ if isinstance(error.__context__, RuntimeError) else error
            self.failure = str(cause).strip().partition("\n")[0] or type(cause).__name__
            # torch then draws no random numbers on the GPU until some recording has ended well, even an empty one.
            with warnings.catch_warnings(action="ignore"), torch.cuda.graph(torch.cuda.CUDAGraph()):
                pass
        finally:
            torch.cuda.set_stream(before)


@contextmanager
def _waits_refused() -> Iterator[None]:
    """Stops a step before it waits for the GPU. A wait breaks a recording, whose memory an older torch never frees."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # torch warns that it does not see every wait.
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


def _next_draws() -> object:
    """The states of the host's usual generators."""
    return random.getstate(), repr(np.random.get_state()), torch.get_rng_state().numpy().tobytes()
