"""The driver's handle on MLflow, which runs in a process of its own so that a slow store stalls no pack."""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Self, cast

import psutil

from sweeper.tracking.error_output import ErrorOutput
from sweeper.tracking.store import Logged, shown_uri

BEGIN, CATCH_UP, LOG_TRIALS, LOG_FRONTIER, CONCLUDE = "begin", "catch up", "log trials", "log frontier", "conclude"
SECONDS_TO_STOP = 5
# Makes the process write the traceback of each thread, and exit.
TRACEBACK_SIGNAL = signal.SIGUSR1
POLL_INTERVAL_SECONDS = 0.5
NOTIFICATION_DELAY_SECONDS = 15
REQUEST_TIMEOUT_SECONDS = 20
# The stall timeout, as a multiple of MLFLOW_HTTP_REQUEST_TIMEOUT.
STALL_TIMEOUT_FACTOR = 3
MAX_RETRY_AFTER_SECONDS = 300
# On a loaded host, the low-priority process mostly waits for a CPU. That time counts less toward the stall timeout.
RUNNABLE_TIME_WEIGHT = 0.05
DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": str(REQUEST_TIMEOUT_SECONDS),
}
SETTINGS = {
    # Sending a request again could make a run twice. The mirror looks before it tries again.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_ENABLE_ASYNC_LOGGING": "false",
    "OPENBLAS_NUM_THREADS": "1",
}


class Tracker:
    """Starts the process that writes to MLflow, and sends it requests.

    The process imports MLflow at once, which is slow, but touches nothing until `begun` is entered. A request has no
    total timeout. It fails when the store has completed no operation within the stall timeout.

    Args:
        folder: The run directory to mirror.
        notify: Receives one line for the user if a request is slow.

    Attributes:
        error: Why the store is not up to date, if it is not.
    """

    def __init__(self, folder: Path, notify: Callable[[str], None] | None = None) -> None:
        self.error: str | None = None
        self._notify = notify
        self._error_output = ErrorOutput()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "sweeper.tracking.worker", str(folder)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._error_output.descriptor,
            env=DEFAULTS | dict(os.environ) | SETTINGS,
            process_group=0,  # Ctrl-C is for the driver, which then lets the tracker tidy up.
        )
        self._request_pipe = cast(IO[bytes], self._process.stdin)
        os.set_blocking(self._request_pipe.fileno(), False)
        self._messages: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        threading.Thread(target=self._read_messages, args=(self._process.stdout,), daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self._process.kill()
        self._wait_for_exit()
        self._error_output.close()

    @contextmanager
    def begun(self) -> Iterator[None]:
        """For as long as the run folder is ours. At the end, the process gets a moment to tidy up."""
        self._send(BEGIN)
        try:
            yield
        finally:
            self._wait_for_exit()

    def catch_up(self) -> None:
        """Returns at once."""
        self._send(CATCH_UP)
        self._error_output.log_new_lines()

    def log_trials(self) -> None:
        """Waits until every recorded trial is in the store."""
        self._ask(LOG_TRIALS)

    def log_frontier(self) -> Logged:
        """The same, and also the routers in the run folder's findings."""
        return self._ask(LOG_FRONTIER)

    def conclude(self) -> None:
        if not self.error:
            self._ask(CONCLUDE)

    def _send(self, request: str) -> None:
        """Write `request` without blocking. The pipe is full only if the process is hung, which `_ask` reports."""
        with suppress(BrokenPipeError, BlockingIOError):
            os.write(self._request_pipe.fileno(), f"{request}\n".encode())

    def _ask(self, request: str) -> Logged:
        self._send(request)
        reply = self._wait_for_reply()
        self._error_output.log_new_lines()
        self.error = reply["error"]
        return Logged(**reply["logged"]) if "logged" in reply else Logged(shown_uri())

    def _wait_for_reply(self) -> dict[str, Any]:
        """Return the process's reply, or a reply with only `error` if the process exits or the store stalls."""
        stall_timeout = _get_stall_timeout()
        stall_seconds = retry_after_seconds = 0.0
        start_time = next_poll_time = time.monotonic()
        while stall_seconds < stall_timeout + retry_after_seconds:
            try:
                message = self._messages.get(timeout=max(0, next_poll_time - time.monotonic()))
            except queue.Empty:
                # Only the latest message counts. Earlier ones may have been queued during training.
                if retry_after_seconds > MAX_RETRY_AFTER_SECONDS:
                    break
                next_poll_time = time.monotonic() + POLL_INTERVAL_SECONDS
                stall_seconds += POLL_INTERVAL_SECONDS * (RUNNABLE_TIME_WEIGHT if self._is_runnable() else 1)
                if self._notify and next_poll_time > start_time + NOTIFICATION_DELAY_SECONDS:
                    self._notify(f"Waiting for MLflow at {shown_uri()}. After Ctrl-C, the same command completes it.")
                    self._notify = None
                continue
            if message is None:
                return {"error": f"its process ended with status {self._process.wait()}"}
            if "error" in message:
                return message
            retry_after_seconds = message["retry_after_seconds"]
            if not retry_after_seconds:
                stall_seconds = 0.0
        self._kill_stalled_process()
        if retry_after_seconds > MAX_RETRY_AFTER_SECONDS:
            return {"error": f"the server is rate limiting, with Retry-After: {retry_after_seconds:.0f} seconds"}
        cause = "the server rate limited every request" if retry_after_seconds else "the store did not respond"
        return {"error": f"{cause} for {stall_seconds:.0f} seconds"}

    def _kill_stalled_process(self) -> None:
        """Kill the process. If its standard error is captured, it first writes where each thread is waiting."""
        if self._error_output.is_captured:
            self._process.send_signal(TRACEBACK_SIGNAL)
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(SECONDS_TO_STOP)
        self._process.kill()

    def _read_messages(self, stream: IO[bytes]) -> None:
        """Queue each JSON line of `stream`, and None at its end."""
        with stream:
            for line in stream:
                with suppress(ValueError):  # The last line of a killed process can be truncated.
                    self._messages.put(json.loads(line))
        self._messages.put(None)

    def _is_runnable(self) -> bool:
        with suppress(psutil.Error):
            return bool(psutil.LINUX and psutil.Process(self._process.pid).status() == psutil.STATUS_RUNNING)
        return False

    def _wait_for_exit(self) -> None:
        self._request_pipe.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(SECONDS_TO_STOP)


def _get_stall_timeout() -> int:
    """Return the number of seconds without a completed store operation after which a request fails."""
    request_timeout = os.environ.get("MLFLOW_HTTP_REQUEST_TIMEOUT", "")
    return STALL_TIMEOUT_FACTOR * (int(request_timeout) if request_timeout.isdecimal() else REQUEST_TIMEOUT_SECONDS)
