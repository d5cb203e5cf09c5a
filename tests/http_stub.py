"""A loopback HTTP server whose responses a test decides."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def serve_http(handle_request):
    """Yield the URL of a server that calls `handle_request(request, body)` for its `(status, headers, content)`."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            status, headers, content = handle_request(self, self.rfile.read(int(self.headers["Content-Length"] or 0)))
            with suppress(ConnectionError):
                self.send_response(status)
                for name, value in ({"Content-Length": len(content)} | headers).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(content)

        do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = respond

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
