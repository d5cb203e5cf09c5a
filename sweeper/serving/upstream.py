"""The HTTP client for the one server that requests are forwarded to."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from types import SimpleNamespace
from typing import Any

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, MultiMapping
from yarl import URL

CONNECT_TIMEOUT_SECONDS = 10
# uvicorn, and so vLLM and LiteLLM, closes a connection that has been idle for 5 s.
KEEPALIVE_SECONDS = 4
# A pooled connection that fails later than this was not closed while idle: the upstream had accepted the request.
STALE_CONNECTION_SECONDS = 5
MAX_HEADER_BYTES = 65_536
HOP_BY_HOP_HEADERS = frozenset(
    {"connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection"}
    | {"te", "trailer", "transfer-encoding", "upgrade"}
)
# The server has already decompressed a request's body, and the last two are addressed to the proxy.
CONSUMED_REQUEST_HEADERS = (
    "host",
    "expect",
    "content-length",
    "content-encoding",
    "x-router-budget",
    "x-router-session",
)


class UpstreamClient:
    """Follows no redirect, uses no proxy and keeps no cookie. Create it inside the event loop."""

    def __init__(self, base_url: URL) -> None:
        self._base_url = base_url
        tracing = aiohttp.TraceConfig()
        tracing.on_connection_reuseconn.append(_mark_connection_reused)
        self._pooled_session = _create_session(
            aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEPALIVE_SECONDS), [tracing]
        )
        self._unpooled_session = _create_session(aiohttp.TCPConnector(limit=0, force_close=True), [])

    async def close(self) -> None:
        await self._pooled_session.close()
        await self._unpooled_session.close()

    @asynccontextmanager
    async def forward_request(
        self, request: web.Request, body: bytes, decodes_reply: bool, default_headers: Mapping[str, str] | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Send `request` upstream, and yield the response once its headers have arrived.

        Args:
            request: The caller's request, which gives the method, the path and the headers.
            body: The body to send.
            decodes_reply: Whether the proxy will read the response's body, which must then be uncompressed.
            default_headers: Headers to add, unless the caller has sent them.
        """
        url = URL(f"{self._base_url}{request.rel_url.raw_path_qs.removeprefix('/v1')}", encoded=True)
        headers = filter_headers(request.headers, *CONSUMED_REQUEST_HEADERS)
        for name, value in (default_headers or {}).items():
            headers.setdefault(name, value)
        if decodes_reply:
            headers["Accept-Encoding"] = "identity"
        options: dict[str, Any] = {
            "data": body or None,
            "headers": headers,
            "allow_redirects": False,
            "auto_decompress": decodes_reply,
        }
        connection = SimpleNamespace(is_reused=False)
        start_time = time.monotonic()
        try:
            response = await self._pooled_session.request(request.method, url, trace_request_ctx=connection, **options)
        except aiohttp.ClientConnectionError:
            if not connection.is_reused or time.monotonic() > start_time + STALE_CONNECTION_SECONDS:
                raise
            response = await self._unpooled_session.request(request.method, url, **options)
        async with response:
            with _fail_body_on_close(response):
                yield response


def filter_headers(headers: MultiMapping[str], *excluded_names: str) -> CIMultiDict[str]:
    """Return `headers` without the hop-by-hop ones, those that `Connection` names, or lower-case `excluded_names`."""
    listed_names = {name.strip().lower() for value in headers.getall("Connection", []) for name in value.split(",")}
    excluded = HOP_BY_HOP_HEADERS.union(listed_names, excluded_names)
    return CIMultiDict((name, value) for name, value in headers.items() if name.lower() not in excluded)


def copy_decoded_headers(response: aiohttp.ClientResponse) -> CIMultiDict[str]:
    """Return the headers of `response` to send with a body that the proxy has decompressed or changed."""
    return filter_headers(response.headers, "content-length", "content-encoding")


async def relay_body(response: aiohttp.ClientResponse, request: web.Request, reply: web.StreamResponse) -> bool:
    """Send `reply` to the caller of `request`, with each chunk of `response` as it arrives.

    Returns:
        Whether the upstream's body was complete. If not, the caller's connection is closed so that it can tell.
    """
    try:
        await reply.prepare(request)
        async for chunk in response.content.iter_any():
            await reply.write(chunk)
        await reply.write_eof()
    except aiohttp.ClientError, ConnectionError:
        close_connection(request)
        return False
    return True


def close_connection(request: web.Request) -> None:
    """Close the connection of `request` after what has been written, without ending the response's body."""
    if request.transport:
        request.transport.close()


def _create_session(connector: aiohttp.TCPConnector, tracing: list[aiohttp.TraceConfig]) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("Accept-Encoding", "Content-Type", "User-Agent"),
        max_field_size=MAX_HEADER_BYTES,
        trace_configs=tracing,
    )


async def _mark_connection_reused(session: aiohttp.ClientSession, context: SimpleNamespace, parameters: object) -> None:
    context.trace_request_ctx.is_reused = True


@contextmanager
def _fail_body_on_close(response: aiohttp.ClientResponse) -> Iterator[None]:
    """Make reading the body of `response` raise an error if its connection closes first.

    On malformed chunked framing, aiohttp closes the connection but leaves the body's reader waiting for ever.
    """
    protocol = response.connection.protocol if response.connection else None
    if protocol is None:  # The body is already complete.
        yield
        return

    def fail_body(future: asyncio.Future[None] | None = None) -> None:
        if protocol.exception() and not response.content.is_eof() and not response.content.exception():
            response.content.set_exception(aiohttp.ClientPayloadError("The response's framing is malformed."))

    if (closed := protocol.closed) is None:
        fail_body()
        yield
        return
    # The future outlives this request. Unless its exception is retrieved, asyncio logs it.
    closed.remove_done_callback(_retrieve_exception)
    closed.add_done_callback(_retrieve_exception)
    closed.add_done_callback(fail_body)
    try:
        yield
    finally:
        closed.remove_done_callback(fail_body)


def _retrieve_exception(future: asyncio.Future[None]) -> None:
    if not future.cancelled():
        future.exception()
