"""Joining or starting Ray."""

import annotationlib
import gc
import logging
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FunctionType
from typing import Any

import ray

from sweeper.compute.local import private_ray
from sweeper.compute.signals import own_signal_handlers
from sweeper.compute.target import RayTarget
from sweeper.config import user_code
from sweeper.environment import variables
from sweeper.errors import BadInput, SweepError, first_line

# How often a task or pack whose worker or node vanished is started again.
RETRIES = 20


@contextmanager
def connected(target: RayTarget) -> Iterator[None]:
    """Keeps this process connected to Ray, which it starts if need be.

    A program that has called `ray.init` itself keeps its own connection.
    """
    quiet: dict[str, Any] = {"logging_level": logging.CRITICAL, "log_to_driver": False}
    with own_signal_handlers(), ExitStack() as stack:
        stack.enter_context(variables(RAY_ENABLE_UV_RUN_RUNTIME_ENV="0", RAY_SCHEDULER_EVENTS="0"))
        if ray.is_initialized():
            pass
        elif target.address is None:
            stack.enter_context(private_ray(**quiet))
        else:
            _join(target.address, quiet)
            stack.callback(ray.shutdown)
        send_user_code_whole()
        yield


def send_user_code_whole() -> None:
    """Has Ray send the code of the modules that a worker could not import, and not just their names."""
    if not user_code.unshared:
        return
    for name, module in user_code.unshared.items():
        ray.cloudpickle.register_pickle_by_value(sys.modules.setdefault(name, module))
    # Ray evaluates the annotations of each function that it sends, and some name what only a type checker imports.
    # The garbage collector knows every function, methods and decorated ones too.
    for found in gc.get_objects():
        if type(found) is FunctionType and str(found.__module__).partition(".")[0] in user_code.unshared:
            try:
                annotationlib.get_annotations(found)
            except NameError:
                found.__annotations__ = annotationlib.get_annotations(found, format=annotationlib.Format.STRING)


def session_folder() -> str:
    """Scratch space on this node, which goes when a private Ray does."""
    return str(ray.get_runtime_context().worker.node.get_session_dir_path())


def _join(address: str, options: dict[str, Any]) -> None:
    if "://" in address:
        raise BadInput(f"{address}: give the head's HOST:PORT or auto, from a machine inside the cluster.")
    host, _, port = address.rpartition(":")
    try:
        if address != "auto":
            # Ray itself would go on trying a dead address for many minutes.
            with socket.create_connection((host.strip("[]"), int(port)), timeout=10):
                pass
        ray.init(address, **options)
    except (ValueError, OverflowError) as error:
        raise BadInput(f"{address}: not a Ray address ({first_line(error)}). Write HOST:PORT or auto.") from error
    except Exception as error:  # Some of Ray's timeouts are a bare Exception.
        raise SweepError(f"{address}: cannot join Ray there ({first_line(error)}).") from error
