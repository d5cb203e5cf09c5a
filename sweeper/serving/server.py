"""The HTTP server. It routes requests for the model "auto", and passes all others through."""

import asyncio
import json
import logging
import signal
import traceback
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from sweeper.errors import BadInput, listed, quoted
from sweeper.serving.content import Api
from sweeper.serving.error_responses import build_error_response, build_gateway_error
from sweeper.serving.failover import MAX_INLINE_BYTES, FailoverHandler, run_blocking
from sweeper.serving.listener import ConnectionLimiter, open_sockets, raise_file_limit
from sweeper.serving.metrics import ProxyMetrics
from sweeper.serving.reloading import RouterLoader
from sweeper.serving.settings import ServerSettings
from sweeper.serving.upstream import MAX_HEADER_BYTES, UpstreamClient, copy_decoded_headers, filter_headers, relay_body

logger = logging.getLogger(__name__)

AUTO = "auto"
AUTO_MODEL_ENTRY = {"id": AUTO, "object": "model", "created": 0, "owned_by": "defer-sweep"}
SHUTDOWN_TIMEOUT_SECONDS = 60


class ProxyServer:
    """Serves the router in `directory` as `settings` say.

    Attributes:
        app: The aiohttp application.
        loader: Holds the router in use.
    """

    def __init__(self, directory: Path, settings: ServerSettings) -> None:
        self._settings = settings
        self._metrics = ProxyMetrics()
        self.loader = RouterLoader(directory, settings, self._metrics)
        self.app = web.Application(client_max_size=settings.max_request_bytes)
        self.app.cleanup_ctx.append(self._manage_resources)
        self.app.add_routes(
            [
                web.get("/health", self._handle_health),
                web.get("/metrics", self._handle_metrics),
                web.route("*", "/v1/{path:.+}", self._handle_api),
            ]
        )

    def format_greeting(self) -> str:
        """Return the line that says where the proxy listens, and what it reads from a request."""
        settings = self._settings
        reader = self.loader.deployment.reader
        sentences = [f'Serving the model "{AUTO}" at {settings.listen_url}, in front of {settings.upstream_url}.']
        if reader.prompt_column:
            sentences.append(f"The messages fill the feature {quoted(reader.prompt_column)}.")
        else:
            sentences.append("The router does not read the messages.")
        if reader.metadata_columns:
            sentences.append(f"Each request's metadata should hold {listed(reader.metadata_columns)}.")
        return " ".join(sentences)

    async def serve_until(self, stop: asyncio.Event, on_listening: Callable[[], None]) -> None:
        """Listen, call `on_listening`, and serve until `stop` is set. Then wait for the open requests to finish."""
        limiter = ConnectionLimiter(raise_file_limit())
        self.app.on_response_prepare.append(limiter.limit_keepalive)
        # aiohttp's own log would quote a malformed request, with its key.
        silent_logger = logging.getLogger(f"{__name__}.aiohttp")
        silent_logger.disabled = True
        runner = web.AppRunner(
            self.app,
            access_log=None,
            logger=silent_logger,
            handler_cancellation=True,
            # aiohttp waits this long twice: before it cancels a request's body, and before it cancels the handler.
            shutdown_timeout=SHUTDOWN_TIMEOUT_SECONDS / 2,
            max_field_size=MAX_HEADER_BYTES,
        )
        sockets = open_sockets(self._settings.listen_url.host or "", self._settings.listen_url.port or 0)
        await runner.setup()
        assert runner.server is not None
        tasks = [asyncio.create_task(limiter.accept_connections(each, runner.server)) for each in sockets]
        try:
            on_listening()
            await stop.wait()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            await runner.cleanup()

    async def _manage_resources(self, app: web.Application) -> AsyncIterator[None]:
        self._client = UpstreamClient(self._settings.upstream_url)
        self._failover = FailoverHandler(self._settings, self._client, self._metrics)
        watcher = asyncio.create_task(self.loader.watch_directory())
        yield
        watcher.cancel()
        await self._client.close()

    async def _handle_health(self, request: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    async def _handle_metrics(self, request: web.Request) -> web.Response:
        return web.Response(body=self._metrics.render_text(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _handle_api(self, request: web.Request) -> web.StreamResponse:
        try:
            return await self._dispatch_request(request)
        except BadInput as error:
            return self._reject_request(400, str(error))
        except web.RequestPayloadError:
            return self._reject_request(400, "The request's body cannot be decompressed.")
        except web.HTTPRequestEntityTooLarge:
            return self._reject_request(413, f"The request is larger than {self._settings.max_request_bytes:,} bytes.")
        except (TimeoutError, aiohttp.ClientError) as error:
            return build_gateway_error(error)
        except Exception as error:  # Its message is not logged, since that may quote the request.
            logger.error("%s%s", "".join(traceback.format_tb(error.__traceback__)), type(error).__name__)
            return self._reject_request(500, f"The proxy failed ({type(error).__name__}).")

    def _reject_request(self, status: int, message: str) -> web.Response:
        self._metrics.record_rejection(status)
        return build_error_response(status, message)

    async def _dispatch_request(self, request: web.Request) -> web.StreamResponse:
        path = request.match_info["path"].rstrip("/")
        if {"", ".."} & set(path.split("/")) or not request.raw_path.startswith("/v1/"):
            raise BadInput("The path must lie under /v1.")
        encoded_body = await request.read()
        if request.method == "POST" and path in Api:
            body = await run_blocking(partial(_decode_body, encoded_body), len(encoded_body) > MAX_INLINE_BYTES)
            if isinstance(body, dict) and body.get("model") == AUTO:
                deployment = self.loader.deployment
                return await self._failover.answer_request(request, deployment, Api(path), body, len(encoded_body))
        if request.method == "GET" and path == "models":
            return await self._list_models(request)
        if request.method == "GET" and path == f"models/{AUTO}":
            return web.json_response(AUTO_MODEL_ENTRY)
        async with self._client.forward_request(request, encoded_body, decodes_reply=False) as response:
            reply = web.StreamResponse(status=response.status, headers=filter_headers(response.headers))
            await relay_body(response, request, reply)
            return reply

    async def _list_models(self, request: web.Request) -> web.Response:
        """Return the upstream's list of models with "auto" added, or "auto" alone if the upstream has no list."""
        async with self._client.forward_request(request, b"", decodes_reply=True) as response:
            encoded_body = await response.read()
        if response.status not in (200, 404, 405, 501):
            return web.Response(status=response.status, body=encoded_body, headers=copy_decoded_headers(response))
        try:
            listing = json.loads(encoded_body)
            entries = [entry for entry in listing["data"] if entry["id"] != AUTO]
        except ValueError, LookupError, TypeError:
            listing = {"object": "list"}
            entries = []
        headers = {
            name: value for name, value in response.headers.items() if name.lower().startswith("access-control-")
        }
        return web.json_response(listing | {"data": [*entries, AUTO_MODEL_ENTRY]}, headers=headers)


def run_server(server: ProxyServer, on_listening: Callable[[], None]) -> None:
    """Run `server` until SIGINT or SIGTERM. A second signal ends it without waiting for the open requests."""

    async def serve_until_signal() -> None:
        stop = asyncio.Event()
        serving = asyncio.create_task(server.serve_until(stop, on_listening))
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(
                signal_number, lambda: serving.cancel() if stop.is_set() else stop.set()
            )
        with suppress(asyncio.CancelledError):
            await serving

    asyncio.run(serve_until_signal())


def _decode_body(encoded_body: bytes) -> Any:
    try:
        return json.loads(encoded_body)
    except ValueError, RecursionError:
        raise BadInput("The request is not JSON.") from None
