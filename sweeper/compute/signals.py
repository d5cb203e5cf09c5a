"""Keeping the program's own signal handlers, which Ray would replace."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from ray._private import ray_constants, utils


@contextmanager
def own_signal_handlers() -> Iterator[None]:
    """Ray takes SIGTERM as it starts, and its core leaves the system's default behind as it ends.

    Putting the handler back afterwards would miss a signal in between, so Ray is kept from taking it at all.
    Tune cannot be kept from taking SIGUSR1, so that one is put back.
    """
    before = utils.set_sigterm_handler, ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER
    on_user_signal = signal.getsignal(signal.SIGUSR1)
    utils.set_sigterm_handler = lambda sigterm_handler: None
    ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER = True
    try:
        yield
    finally:
        utils.set_sigterm_handler, ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER = before
        if on_user_signal not in (None, signal.getsignal(signal.SIGUSR1)):
            signal.signal(signal.SIGUSR1, on_user_signal)
