"""Accepting no more connections than the process has file descriptors to serve.

Each request needs two descriptors, the caller's connection and the upstream's. Connections beyond the limit wait in the
kernel's backlog, where they use none.
"""

import asyncio
import errno
import resource
import socket
from contextlib import suppress

from aiohttp import web

from sweeper.errors import SweepError

TARGET_FILE_LIMIT = 65_536
# For the process's own files, and for upstream connections that are still closing.
RESERVED_DESCRIPTORS = 96
BACKLOG = 4_096
POLL_INTERVAL_SECONDS = 0.02


def raise_file_limit() -> int:
    """Raise the soft limit on open files as far as the hard limit allows, and return the limit in force."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft_limit == resource.RLIM_INFINITY:
        return TARGET_FILE_LIMIT
    target = TARGET_FILE_LIMIT if hard_limit == resource.RLIM_INFINITY else min(hard_limit, TARGET_FILE_LIMIT)
    with suppress(ValueError, OSError):  # macOS has a further limit of its own.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft_limit, target), hard_limit))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def open_sockets(host: str, port: int) -> list[socket.socket]:
    """Return a listening socket for each address of `host` that this machine has."""
    sockets = []
    last_error = None
    try:
        addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        for family, address in dict.fromkeys((entry[0], entry[4]) for entry in addresses):
            try:
                sockets.append(socket.create_server(address, family=family, backlog=BACKLOG))
            except OSError as error:
                if error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):  # "localhost" may list an absent ::1.
                    raise
                last_error = error
        if last_error and not sockets:
            raise last_error
    except OSError as error:
        raise SweepError(f"Cannot listen on {host}, port {port}: {error}. Give another --host or --port.") from None
    return sockets


class ConnectionLimiter:
    """Hands connections to an aiohttp server, as many at once as `file_limit` descriptors allow."""

    def __init__(self, file_limit: int) -> None:
        self._max_connections = max(1, (file_limit - RESERVED_DESCRIPTORS) // 2)
        self._connection_count = 0

    async def accept_connections(self, listening_socket: socket.socket, server: web.Server) -> None:
        """Accept connections on `listening_socket` for `server` until this task is cancelled, and then close it."""
        loop = asyncio.get_running_loop()
        listening_socket.setblocking(False)
        with listening_socket:
            while True:
                while self._count_connections(server) >= self._max_connections:
                    await asyncio.sleep(POLL_INTERVAL_SECONDS)
                try:
                    connection, _ = await loop.sock_accept(listening_socket)
                    await loop.connect_accepted_socket(server, connection)
                except OSError:  # The caller has already disconnected, or the system is out of descriptors.
                    await asyncio.sleep(POLL_INTERVAL_SECONDS)

    async def limit_keepalive(self, request: web.Request, response: web.StreamResponse) -> None:
        """Close the connection after `response` if connections are scarce, so that idle ones lock no caller out."""
        if self._connection_count > self._max_connections // 2:
            response.force_close()
            response.headers["Connection"] = "close"

    def _count_connections(self, server: web.Server) -> int:
        self._connection_count = len(server.connections)
        return self._connection_count
