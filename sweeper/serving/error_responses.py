"""The proxy's own error responses, in OpenAI's format."""

from aiohttp import web


def build_error_response(status: int, message: str) -> web.Response:
    """Return a response with the HTTP `status` whose error object holds `message`."""
    error_type = "invalid_request_error" if status < 500 else "server_error"
    error = {"message": message, "type": error_type, "param": None, "code": None}
    return web.json_response({"error": error}, status=status)


def build_gateway_error(error: Exception) -> web.Response:
    """Return a 504 if `error` is a timeout, or else a 502. Its message is left out, since it may quote the request."""
    if isinstance(error, TimeoutError):
        return build_error_response(504, "The upstream did not answer in time.")
    return build_error_response(502, f"The upstream gave no answer ({type(error).__name__}).")
