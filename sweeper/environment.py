"""Settings of the whole process."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def variables(**values: str) -> Iterator[None]:
    """Sets environment variables for a while, since our libraries take most settings only that way."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def run_as_batch_job() -> None:
    """For processes that are ours alone. Tells Linux that all that this thread starts need not interrupt on waking.

    Where cores are few, each of Ray's many wake-ups would otherwise cost a busy process what it had in its cache.
    """
    if hasattr(os, "SCHED_BATCH") and os.sched_getscheduler(0) == os.SCHED_OTHER:
        with suppress(OSError):  # Some sandboxes allow no other policy.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def collect_rarely() -> None:
    """For processes that are ours alone. Importing torch or MLflow otherwise sets off hundreds of collections."""
    gc.set_threshold(200_000)


def rest_when_idle() -> None:
    """Keeps the threads of NumPy and torch from spinning on a core that a worker needs. Call it before their import."""
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def limit_blas_threads() -> None:
    """Run NumPy's matrix products on one thread, unless the environment sets a count. Call it before NumPy's import.

    For a single row, waking other threads takes longer than the product.
    """
    for name in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        os.environ.setdefault(name, "1")
