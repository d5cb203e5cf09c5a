"""Running long jobs side by side as Ray tasks, while hearing how far each is."""

import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import ray

from sweeper.compute.connection import RETRIES, connected
from sweeper.compute.resources import Grant, NodeWatch, Say, live_nodes, request
from sweeper.compute.target import RayTarget
from sweeper.errors import SweepError, first_line

logger = logging.getLogger(__name__)

# Gets what all jobs share, some of them by name, and a device. Yields a job's name with each message about it. With
# no name, the message is a line for the user. An exception as the message says that only this job has failed.
type Work = Callable[..., Iterator[tuple[str | None, Any]]]


def stream(
    target: RayTarget, work: Work, common: Any, jobs: Mapping[str, Any], cpus: int, say: Say
) -> Iterator[tuple[str, Any]]:
    """Runs `work` on all jobs, and yields each message with its job's name.

    On CPUs, each job is a task. On GPUs, all the jobs on one share a task. `common` reaches each node once. A job that
    fails does not stop the others, and is raised at the end.
    """
    with connected(target):
        granted = request(target, cpus, None, lambda cores: True, "precompute", say)
        task = ray.remote(num_cpus=granted.cpus, num_gpus=granted.gpus, max_retries=RETRIES)(_run)
        count = max(1, int(sum(node.get("GPU", 0) for node in live_nodes()))) if granted.gpus else len(jobs)
        groups = [dict(list(jobs.items())[first::count]) for first in range(min(count, len(jobs)))]
        shared, watch, failures = ray.put(common), NodeWatch(granted, say), []
        running: dict[Any, str] = {task.remote(work, shared, group, granted): ", ".join(group) for group in groups}
        while running:
            if given_up := watch.check():
                raise given_up
            for ready in ray.wait(list(running), timeout=0.5)[0]:
                try:
                    name, message = ray.get(next(ready))  # type: ignore[arg-type]
                except StopIteration:
                    del running[ready]
                except ray.exceptions.RayError as error:
                    logger.debug("The task of %s failed:\n%s", running[ready], error)
                    failures.append(f"{running.pop(ready)}: {first_line(getattr(error, 'cause', error))}")
                else:
                    if isinstance(message, Exception):
                        logger.debug("The job %s failed:", name, exc_info=message)
                        failures.append(f"{name}: {first_line(message)}")
                    elif name is None:
                        say(message)
                    else:
                        yield name, message
        if failures:
            raise SweepError(f"{'; '.join(failures)}. The other models are kept.")


def _run(work: Work, common: Any, jobs: Mapping[str, Any], granted: Grant) -> Iterator[tuple[str | None, Any]]:
    notices: list[str] = []
    device = granted.claim(notices.append)
    yield from ((None, notice) for notice in notices)
    yield from work(common, jobs, device)
