"""Answering a request for the model "auto", by calling models until one answers."""

import asyncio
import json
from collections.abc import Callable
from functools import partial
from typing import Any

from aiohttp import web

from sweeper.errors import BadInput
from sweeper.serving.attempt import CallAttempt, UpstreamRequest
from sweeper.serving.circuit_breaker import CircuitBreaker
from sweeper.serving.content import Api, read_content
from sweeper.serving.deployment import BUDGET_HEADER, Deployment, RoutedRequest
from sweeper.serving.failures import FailureKind
from sweeper.serving.metrics import ProxyMetrics
from sweeper.serving.selection import CallResult, ModelCall, ModelSelector
from sweeper.serving.settings import ServerSettings
from sweeper.serving.upstream import UpstreamClient
from sweeper.table.formats.python_values import TOO_DEEP, is_too_deep

SESSION_HEADER = "X-Router-Session"
CREDENTIAL_HEADERS = ("Authorization", "api-key", "x-api-key")
# A server error may have cost a generation, and a rate limit may be the caller's own, so more calls would do harm.
# A model that is unknown or incapable rejects a request at once and for free, and does not count.
MAX_FAILED_CALLS = 3
# If no model answers, the caller gets the latest error of the highest priority. A model that failed temporarily may
# answer later, so its error says more than that of a fallback which could never have taken the request.
ERROR_PRIORITIES = {
    FailureKind.UNKNOWN_MODEL: 0,
    FailureKind.INCAPABLE: 1,
    FailureKind.RATE_LIMITED: 2,
    FailureKind.SERVER_ERROR: 2,
}
# The work on a larger request is done in a thread, so that the open streams do not wait for it.
MAX_INLINE_BYTES = 50_000


async def run_blocking[Result](function: Callable[[], Result], is_slow: bool) -> Result:
    """Return the result of `function`, which runs in a thread if `is_slow`, and otherwise in the event loop."""
    return await asyncio.to_thread(function) if is_slow else function()


class FailoverHandler:
    """Routes requests to the models behind `client`."""

    def __init__(self, settings: ServerSettings, client: UpstreamClient, metrics: ProxyMetrics) -> None:
        self._settings = settings
        self._client = client
        self._metrics = metrics
        self._selector = ModelSelector(settings, metrics)
        self._breaker = CircuitBreaker()

    async def answer_request(
        self, request: web.Request, deployment: Deployment, api: Api, body: dict[str, Any], byte_count: int
    ) -> web.StreamResponse:
        """Return the first answer, or else the error that `ERROR_PRIORITIES` selects.

        Args:
            request: The caller's request.
            deployment: The router to use.
            api: The endpoint that was called.
            body: The request's decoded body.
            byte_count: The size of its encoded body.
        """
        deadline = asyncio.get_running_loop().time() + self._settings.generation_timeout
        is_large = byte_count > MAX_INLINE_BYTES
        # The router of a new budget makes its plan for the retired models as it is built.
        is_slow = is_large or (BUDGET_HEADER in request.headers and bool(deployment.retired))
        routed = await run_blocking(partial(_read_request, request, deployment, api, body), is_slow)
        encoded_fields = await run_blocking(partial(_encode_fields, deployment, body), is_large)
        caller = hash(tuple(request.headers.get(name) for name in CREDENTIAL_HEADERS))
        names = list(map(self._settings.get_upstream_name, deployment.stored.models))
        # By upstream name, which two of the table's models may share.
        untried = {name for index, name in enumerate(names) if index not in deployment.retired}
        failed_call_count = 0
        errors_by_priority: dict[int, web.StreamResponse] = {}
        while True:
            # A resting model is the last resort.
            candidates = {name for name in untried if not self._breaker.is_open(name, caller)} or untried
            excluded = deployment.retired | {index for index, name in enumerate(names) if name not in candidates}
            is_slow = is_large or not routed.router.has_failover_plan(excluded)
            evaluation = await run_blocking(partial(routed.evaluate_router, excluded), is_slow)
            call = self._selector.begin_call(routed, evaluation, excluded)
            name = names[call.model_index]
            attempt = CallAttempt(
                request,
                self._build_upstream_request(call, api, body, encoded_fields),
                self._settings,
                partial(self._record_result, call, caller, byte_count),
            )
            self._breaker.record_attempt(name, caller)
            response = await attempt.call_model(self._client, deadline)
            if (failure := attempt.failure) is None or failure.kind is FailureKind.BAD_REQUEST:
                return response
            self._breaker.record_failure(name, caller, failure.kind, failure.retry_after)
            untried.remove(name)
            failed_call_count += failure.kind in (FailureKind.SERVER_ERROR, FailureKind.RATE_LIMITED)
            errors_by_priority[ERROR_PRIORITIES[failure.kind]] = response
            if failure.is_final or not untried or failed_call_count == MAX_FAILED_CALLS:
                response = errors_by_priority[max(errors_by_priority)]
                if not response.prepared:
                    response.headers["x-should-retry"] = "false"  # OpenAI's clients would repeat all these calls twice.
                return response

    def _build_upstream_request(
        self, call: ModelCall, api: Api, body: dict[str, Any], encoded_fields: bytes
    ) -> UpstreamRequest:
        """Complete `encoded_fields` with the model of `call`, and ask for a stream's usage if the price needs it."""
        name = self._settings.get_upstream_name(call.model)
        is_streamed = bool(body.get("stream"))
        fields = {"model": name} | {key: body[key] for key in body.keys() & {"stream_options"}}
        options = body.get("stream_options") or {}
        needs_usage = is_streamed and api is Api.CHAT and call.model in self._settings.token_rates
        hides_usage = needs_usage and isinstance(options, dict) and not options.get("include_usage")
        if hides_usage:
            fields["stream_options"] = options | {"include_usage": True}
        members = filter(None, (_encode_members(fields), encoded_fields))
        encoded_body = b"{%b}" % b",".join(members)
        return UpstreamRequest(name, encoded_body, is_streamed, hides_usage, call.estimate.choice_count)

    def _record_result(self, call: ModelCall, caller: int, byte_count: int, result: CallResult) -> None:
        self._selector.end_call(call, result)
        if result.is_served:
            self._metrics.record_request_size(byte_count)
            self._breaker.record_success(self._settings.get_upstream_name(call.model), caller)


def _read_request(request: web.Request, deployment: Deployment, api: Api, body: dict[str, Any]) -> RoutedRequest:
    if is_too_deep([body]):
        raise BadInput(f"The request {TOO_DEEP}.")
    try:
        budget = float(request.headers[BUDGET_HEADER]) if BUDGET_HEADER in request.headers else None
    except ValueError:
        raise BadInput(f"{BUDGET_HEADER} must be a number, such as 0.5.") from None
    return deployment.read_request(read_content(api, body, request.headers.get(SESSION_HEADER)), budget)


def _encode_fields(deployment: Deployment, body: dict[str, Any]) -> bytes:
    """Encode the fields of `body` that are the same for every model."""
    fields = deployment.reader.remove_features(body)
    return _encode_members({key: value for key, value in fields.items() if key not in ("model", "stream_options")})


def _encode_members(fields: dict[str, Any]) -> bytes:
    """Return `fields` as a JSON object without its braces. A lone surrogate is written as its escape."""
    return json.dumps(fields, ensure_ascii=False)[1:-1].encode(errors="backslashreplace")
