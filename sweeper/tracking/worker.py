"""The tracker's process. It reads requests from its input, one a line, and ends when the driver does."""

import faulthandler
import json
import os
import queue
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path

from filelock import FileLock

from sweeper.credentials import without_credentials
from sweeper.environment import collect_rarely
from sweeper.errors import first_line
from sweeper.record.folder import RunFolder
from sweeper.tracking.mirror import Mirror
from sweeper.tracking.opening import OtherSchema, open_store
from sweeper.tracking.progress import ProgressReporter, install_progress_hooks
from sweeper.tracking.sqlite import quick_commits
from sweeper.tracking.store import Logged, shown_uri, tracking_uri
from sweeper.tracking.tracker import BEGIN, CATCH_UP, CONCLUDE, LOG_FRONTIER, TRACEBACK_SIGNAL

# Consecutive attempts that add no run to the store.
MAX_FAILED_ATTEMPTS = 3
RETRY_DELAY_SECONDS = 1.0
# After the driver has ended, a hung store must not keep this process and its lock alive.
SHUTDOWN_TIMEOUT_SECONDS = 30
# Between the driver's 0 and the 15 of Ray's workers. Logging uses one core, so a backlog would leave the others idle.
NICENESS = 10


class Worker:
    def __init__(self, folder: Path) -> None:
        self._folder = RunFolder(folder)
        self._mirror: Mirror | None = None
        self._in_step = False  # Whether the mirror knows what the store holds, which it may not after an error.
        self._requests: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._orphaned = threading.Event()
        self._concluded = False
        self._store = cache(open_store)

    def start_listening(self) -> None:
        """Queue the requests of standard input from now on."""
        threading.Thread(target=self._listen, daemon=True).start()
        signal.signal(signal.SIGTERM, lambda *_: self._stop())  # A batch scheduler signals every process.

    def serve(self, send_message: Callable[[dict[str, object]], None]) -> None:
        with _print_and_suppress_errors():  # Making a new database can be done while Ray starts.
            self._store()
        while (request := self._requests.get()) and not self._orphaned.is_set():
            if request != CATCH_UP:
                send_message(self._answer(request))
            elif self._requests.empty():
                with _print_and_suppress_errors():  # The store may be down. The next request starts afresh.
                    self._caught_up()
        if self._mirror and not self._concluded:
            with _print_and_suppress_errors():
                self._mirror.abandon()

    def _listen(self) -> None:
        for line in sys.stdin:
            self._requests.put(line.strip())
        self._stop()
        time.sleep(SHUTDOWN_TIMEOUT_SECONDS)
        os._exit(1)

    def _stop(self) -> None:
        self._orphaned.set()
        self._requests.put("")

    def _answer(self, request: str) -> dict[str, object]:
        failed_attempt_count = max_run_count = 0
        while failed_attempt_count < MAX_FAILED_ATTEMPTS:
            time.sleep(failed_attempt_count * RETRY_DELAY_SECONDS)
            try:
                mirror = self._caught_up()
                logged = mirror.logged()
                if request == LOG_FRONTIER:
                    mirror.make_way_for_pick(self._orphaned.is_set)
                    logged = mirror.log_frontier()
                elif request == CONCLUDE:
                    mirror.conclude()
                    self._concluded = True
                return {"logged": asdict(logged), "error": None}
            except OtherSchema as refusal:
                _print_traceback()
                failure = str(refusal)
                break
            except Exception as error:
                _print_traceback()
                self._in_step = False
                failure = _explain(error)
            run_count = self._mirror.count_finished_runs() if self._mirror else 0
            failed_attempt_count = 0 if run_count > max_run_count else failed_attempt_count + 1
            max_run_count = max(max_run_count, run_count)
        return {"logged": asdict(Logged(shown_uri())), "error": failure}

    def _caught_up(self) -> Mirror:
        if not (self._mirror and self._in_step):
            self._mirror = Mirror(self._store(), self._folder)
        self._in_step = False
        self._mirror.catch_up(self._orphaned.is_set)
        self._in_step = True
        return self._mirror


def _print_traceback() -> None:
    """Write the current exception to standard error, which the driver logs or discards."""
    with suppress(OSError):  # Standard error can be a file on a full disk.
        traceback.print_exc()


@contextmanager
def _print_and_suppress_errors() -> Iterator[None]:
    """Suppress any exception, after writing its traceback to standard error."""
    try:
        yield
    except Exception:
        _print_traceback()


def _explain(error: Exception) -> str:
    """A library's error in one line, with no credential. They go first, since the line is cut short."""
    return first_line(Exception(without_credentials(str(error) or type(error).__name__, tracking_uri())))


def main() -> None:
    faulthandler.register(TRACEBACK_SIGNAL, chain=True)
    collect_rarely()
    os.nice(NICENESS)
    folder = Path(sys.argv[1])
    replies, sys.stdout = sys.stdout, sys.stderr  # MLflow prints a line for every run that it ends.
    if sys.stdin.readline().strip() != BEGIN:
        return

    def send_message(message: dict[str, object]) -> None:
        with suppress(BrokenPipeError):  # The driver was killed, and the run must still be marked as such.
            replies.write(json.dumps(message) + "\n")
            replies.flush()

    install_progress_hooks(ProgressReporter(send_message))
    worker = Worker(folder)
    worker.start_listening()
    # The tracker of a driver that was killed may still be finishing a trial.
    with FileLock(folder / ".tracking.lock"), quick_commits():
        worker.serve(send_message)
    os._exit(0)  # Tearing down MLflow's imports would keep the driver waiting.


if __name__ == "__main__":
    main()
