"""Hooks in the tracker's process that report the store's progress to the driver, and retry rate-limited requests."""

import math
import threading
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from requests import PreparedRequest, Response
from requests.adapters import HTTPAdapter
from sqlalchemy import Engine, event
from urllib3 import BaseHTTPResponse, Retry

MIN_REPORT_INTERVAL_SECONDS = 0.25
MIN_RETRY_DELAY_SECONDS = 0.1
MAX_BACKOFF_SECONDS = 10
# The driver's stall timeout ends the retries long before this limit, unless training is still running.
MAX_RETRY_COUNT = 200


class ProgressReporter:
    """Sends `{"retry_after_seconds": N}` through `send_message`. N is 0 when the store has completed an operation."""

    def __init__(self, send_message: Callable[[dict[str, object]], None]) -> None:
        self._send_message = send_message
        self._last_progress_time = -math.inf
        self._lock = threading.Lock()  # MLflow transfers artifacts in a thread pool.

    def report_progress(self) -> None:
        with self._lock:
            if time.monotonic() - self._last_progress_time >= MIN_REPORT_INTERVAL_SECONDS:
                self._last_progress_time = time.monotonic()
                self._send_message({"retry_after_seconds": 0})

    def report_rate_limit(self, retry_after_seconds: float) -> None:
        with self._lock:
            self._last_progress_time = -math.inf
            self._send_message({"retry_after_seconds": retry_after_seconds})


def install_progress_hooks(reporter: ProgressReporter) -> None:
    """Report each SQL statement and HTTP response of this process to `reporter`, and retry rate-limited requests.

    MLflow's own retry setting also repeats a request that timed out, which can create a run twice. A server has not
    executed a request that it answers with 429, or with 503 and Retry-After, so only those are repeated.
    """

    class RateLimitRetry(Retry):
        RETRY_AFTER_STATUS_CODES = frozenset({HTTPStatus.SERVICE_UNAVAILABLE})

        def sleep(self, response: BaseHTTPResponse | None = None) -> None:
            retry_after_seconds = self.get_retry_after(response) if response else None
            delay_seconds = max(retry_after_seconds or self.get_backoff_time(), MIN_RETRY_DELAY_SECONDS)
            reporter.report_rate_limit(delay_seconds)
            time.sleep(delay_seconds)

    retry_policy = RateLimitRetry(
        total=MAX_RETRY_COUNT,
        connect=0,
        read=False,
        other=0,
        allowed_methods=None,
        status_forcelist={HTTPStatus.TOO_MANY_REQUESTS},
        backoff_factor=MIN_RETRY_DELAY_SECONDS,
        backoff_max=MAX_BACKOFF_SECONDS,
        raise_on_status=False,
    )
    send_request = HTTPAdapter.send

    def send_with_retries(adapter: HTTPAdapter, request: PreparedRequest, **options: Any) -> Response:
        adapter.max_retries = retry_policy
        response = send_request(adapter, request, **options)
        if response.ok:
            reporter.report_progress()
        return response

    HTTPAdapter.send = send_with_retries  # type: ignore[method-assign, assignment]
    event.listen(Engine, "after_cursor_execute", lambda *_: reporter.report_progress())
