"""One call to one model: sending the request, and relaying the reply once it can no longer fail over."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from typing import NamedTuple
from urllib.parse import quote

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from sweeper.serving.error_responses import build_gateway_error
from sweeper.serving.failures import FailureKind, classify_error, get_retry_after
from sweeper.serving.metrics import ANSWERED, HUNG_UP, NO_ANSWER, STREAM_ERROR, TIMEOUT
from sweeper.serving.replies import MalformedReplyError, ReplyReader, split_events
from sweeper.serving.selection import CallResult
from sweeper.serving.settings import ServerSettings
from sweeper.serving.upstream import UpstreamClient, close_connection, copy_decoded_headers, relay_body

MODEL_HEADER = "X-Router-Model"
# The proxy fails over itself. LiteLLM's own retries would multiply the generations.
NO_RETRY_HEADERS = {"x-litellm-num-retries": "0"}
# A gateway that timed out has left a generation running.
BILLED_STATUSES = (408, 504)
# After a stream's last event, the wait for the end of its body, which lets the upstream's connection be reused.
DRAIN_SECONDS = 1


class Failure(NamedTuple):
    """Why a call gave no answer.

    Attributes:
        kind: Decides whether another model is tried, and whether this one rests.
        retry_after: The seconds for which the upstream asked to be left alone, if it did.
        is_final: Whether no other model may be tried, whatever the `kind`.
    """

    kind: FailureKind
    retry_after: float | None = None
    is_final: bool = False


class UpstreamRequest(NamedTuple):
    """What to send for one call.

    Attributes:
        name: The upstream's name of the model.
        body: The encoded request.
        is_streamed: Whether the caller asked for a stream.
        hides_usage: Whether the stream's usage chunk was requested by the proxy, and not by the caller.
        choice_count: The number of answers that the request asks for.
    """

    name: str
    body: bytes
    is_streamed: bool
    hides_usage: bool
    choice_count: int


class CallAttempt:
    """Calls a model for the caller of `request`. It reports to `on_result` exactly once, even if it is cancelled.

    Attributes:
        failure: Why the call failed. None if it succeeded, or if no model is to blame.
    """

    def __init__(
        self,
        request: web.Request,
        upstream_request: UpstreamRequest,
        settings: ServerSettings,
        on_result: Callable[[CallResult], None],
    ) -> None:
        self.failure: Failure | None = None
        self._request = request
        self._upstream_request = upstream_request
        self._settings = settings
        self._on_result = on_result
        self._reader = ReplyReader(upstream_request.choice_count)
        self._sent_reply: web.StreamResponse | None = None
        self._is_reported = False

    async def call_model(self, client: UpstreamClient, deadline: float) -> web.StreamResponse:
        """Return the response for the caller. It has not been sent yet if `failure` allows another model.

        Args:
            client: Sends the request.
            deadline: The event loop's time by which the caller must have an unstreamed answer, from whichever model.
        """
        if self._upstream_request.is_streamed:
            deadline = asyncio.get_running_loop().time() + self._settings.stream_timeout
        try:
            async with (
                asyncio.timeout_at(deadline) as timeout,
                client.forward_request(self._request, self._upstream_request.body, True, NO_RETRY_HEADERS) as response,
            ):
                if response.status >= 300:
                    return self._handle_error_status(response, await response.read())
                if response.content_type == "text/event-stream":
                    return await self._relay_events(response, timeout)
                if response.content_type == "application/json":
                    return await self._relay_json(response, await response.read())
                timeout.reschedule(None)
                return await self._relay_unknown_format(response)
        except (TimeoutError, aiohttp.ClientError, ConnectionError, MalformedReplyError) as error:
            return self._handle_exception(error)
        finally:
            self._report_hang_up()

    def _handle_error_status(self, response: aiohttp.ClientResponse, body: bytes) -> web.Response:
        retry_after = get_retry_after(response.headers) if response.status in (429, 503) else None
        self.failure = Failure(classify_error(response.status, body), retry_after)
        self._report_result(str(response.status), is_billed=response.status in BILLED_STATUSES)
        return web.Response(status=response.status, body=body, headers=self._build_headers(response))

    def _handle_embedded_error(self, outcome: str | None = None) -> web.Response:
        """Turn the error inside a 200 response into an HTTP error. The `outcome` defaults to its status."""
        status = self._reader.error_status
        reply = web.json_response({"error": self._reader.error}, status=status, headers=self._get_model_header())
        self.failure = Failure(classify_error(status, (reply.text or "").encode()))
        self._report_result(outcome or str(status), is_billed=status in BILLED_STATUSES or bool(self._reader.usage))
        return reply

    def _handle_exception(self, error: Exception) -> web.StreamResponse:
        if self._sent_reply is not None:
            if self._reader.is_finished and not isinstance(error, MalformedReplyError):
                self._report_result(ANSWERED, is_served=True)
            elif self._is_caller_connected():
                self.failure = Failure(FailureKind.SERVER_ERROR, is_final=True)
                self._report_result(STREAM_ERROR)
            if not self._reader.is_closed:
                close_connection(self._request)
            return self._sent_reply
        # Every model is behind the one upstream, so if that cannot be reached, no other model is tried.
        is_sent = not isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
        is_timeout = isinstance(error, TimeoutError)
        if is_sent:
            # After the generation timeout, the caller has no time left for a second generation.
            is_final = is_timeout and not self._upstream_request.is_streamed
            self.failure = Failure(FailureKind.SERVER_ERROR, is_final=is_final)
        self._report_result(TIMEOUT if is_timeout else NO_ANSWER, is_billed=is_sent)
        return build_gateway_error(error)

    async def _relay_json(self, response: aiohttp.ClientResponse, body: bytes) -> web.Response:
        self._reader.read_body(body)
        if self._reader.error:
            return self._handle_embedded_error()
        reply = web.Response(status=response.status, body=body, headers=self._build_headers(response))
        # The reply is sent before the accounting, which would otherwise delay it.
        self._sent_reply = reply
        self._reader.is_finished = True
        await reply.prepare(self._request)
        await reply.write_eof()
        self._report_result(ANSWERED, is_served=True)
        return reply

    async def _relay_events(self, response: aiohttp.ClientResponse, timeout: asyncio.Timeout) -> web.StreamResponse:
        """Hold the events back until the first token, and then relay each as it arrives."""
        reader = self._reader
        loop = asyncio.get_running_loop()
        pending = bytearray()
        async with aclosing(split_events(response.content.iter_any())) as batches:
            async for events in batches:
                is_malformed = self._collect_events(events, pending)
                if reader.error and not reader.has_output:
                    return self._handle_embedded_error(STREAM_ERROR)
                if reader.has_output and pending:
                    timeout.reschedule(loop.time() + self._settings.generation_timeout)
                    await self._send_events(response, bytes(pending))
                    pending.clear()
                    if reader.is_closed:
                        timeout.reschedule(loop.time() + DRAIN_SECONDS)
                if is_malformed or reader.error:
                    raise MalformedReplyError
        if self._sent_reply is None or not reader.is_finished:
            raise MalformedReplyError
        await self._sent_reply.write_eof()
        self._report_result(ANSWERED, is_served=True)
        return self._sent_reply

    def _collect_events(self, events: list[bytes], pending: bytearray) -> bool:
        """Read `events` up to the stream's end, and add those for the caller to `pending`. Return True at a bad one."""
        for event in events:
            if self._reader.is_closed or self._reader.error:
                break
            try:
                is_usage_only = self._reader.read_event(event)
            except MalformedReplyError:
                return True
            if not (is_usage_only and self._upstream_request.hides_usage):
                pending += event
        return False

    async def _send_events(self, response: aiohttp.ClientResponse, events: bytes) -> None:
        if self._sent_reply is None:
            self._sent_reply = web.StreamResponse(status=response.status, headers=self._build_headers(response))
            await self._sent_reply.prepare(self._request)
        if self._reader.is_closed:  # The caller need not wait for the end of the upstream's body.
            await self._sent_reply.write_eof(events)
            self._report_result(ANSWERED, is_served=True)
        else:
            await self._sent_reply.write(events)

    async def _relay_unknown_format(self, response: aiohttp.ClientResponse) -> web.StreamResponse:
        self._sent_reply = web.StreamResponse(status=response.status, headers=self._build_headers(response))
        if not await relay_body(response, self._request, self._sent_reply):
            self.failure = Failure(FailureKind.SERVER_ERROR, is_final=True)
        self._report_result(STREAM_ERROR if self.failure else ANSWERED, is_served=not self.failure)
        return self._sent_reply

    def _is_caller_connected(self) -> bool:
        return self._request.transport is not None and not self._request.transport.is_closing()

    def _get_model_header(self) -> dict[str, str]:
        return {MODEL_HEADER: quote(self._upstream_request.name, safe="/:@ ")}

    def _build_headers(self, response: aiohttp.ClientResponse) -> CIMultiDict[str]:
        headers = copy_decoded_headers(response)
        headers.update(self._get_model_header())
        return headers

    def _report_hang_up(self) -> None:
        """Report a call that has no result yet, which means that the caller has disconnected."""
        self._report_result(ANSWERED if self._reader.is_finished else HUNG_UP, is_served=self._sent_reply is not None)

    def _report_result(self, outcome: str, is_billed: bool = True, is_served: bool = False) -> None:
        if not self._is_reported:
            self._is_reported = True
            reader = self._reader
            self._on_result(
                CallResult(outcome, is_billed, is_served, reader.usage, reader.output_length, reader.response_id)
            )
