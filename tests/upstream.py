"""A stand-in for a server of language models: python -m tests.upstream PORT

It answers Chat Completions and Responses requests with the request that it received, and reports their usage. The
header X-Trouble, as in "large=503,small=slow", makes models fail: see `handle_generation`. X-Pieces and X-Pause set the
number of a stream's tokens, and the seconds between them.
"""

import asyncio
import collections
import itertools
import json
import sys

from aiohttp import web

TOOL_CALL = {"id": "call_1", "type": "function", "function": {"name": "add", "arguments": '{"a": 7}'}}
OUTPUT_TOKENS = 20
ERRORS = {
    "context": (400, "This model's maximum context length is 8192 tokens."),
    "tools": (400, "This model does not support tools."),
    "vision": (400, "Invalid content type. image_url is only supported by certain models."),
    "retired": (404, "The model has been deprecated."),
    "unlisted": (400, "Invalid model name passed in. Call `/v1/models` to view available models for your key."),
    "invalid": (400, "temperature must be at most 2."),
}


def count_input_tokens(body):
    """Return one token for every four characters of the messages and the tools."""
    messages = body.get("messages") or body.get("input") or []
    texts = [messages] if isinstance(messages, str) else [str(message.get("content") or "") for message in messages]
    return (sum(map(len, texts)) + len(json.dumps(body["tools"]) if "tools" in body else "")) // 4


class StandInUpstream:
    def __init__(self):
        self.calls = collections.deque(maxlen=1_000)
        self.open_count = 0
        # Calls with the trouble "slow" or "stall" wait until this is set.
        self.gate = asyncio.Event()
        self.response_ids = itertools.count()
        self.used_transports = set()
        self.app = web.Application(client_max_size=2**26)
        self.app.add_routes(
            [
                web.post("/v1/chat/completions", self.handle_generation),
                web.post("/v1/responses", self.handle_generation),
                web.get("/v1/models", self.handle_models),
                web.get("/v1/models/{name}", self.handle_path),
                web.get("/health", self.handle_models),
            ]
        )

    @property
    def called_models(self):
        return [body["model"] for body in self.calls]

    async def handle_models(self, request):
        return web.json_response({"object": "list", "data": [{"id": "small", "object": "model"}]})

    async def handle_path(self, request):
        return web.json_response(request.raw_path)

    async def handle_generation(self, request):
        """A trouble is an HTTP status, a key of `ERRORS`, "slow", "drop", "stale", or one that `send_stream` names."""
        body = await request.json()
        self.calls.append(body)
        troubles = dict(pair.split("=") for pair in request.headers.get("X-Trouble", "").split(",") if pair)
        trouble = troubles.get(body["model"], troubles.get("*", ""))
        if trouble.isdecimal() or trouble in ERRORS:
            status, message = ERRORS.get(trouble) or (int(trouble), f"{body['model']} fails")
            headers = {"Location": "/health"} | ({"Retry-After": "700"} if status == 429 else {})
            return web.json_response({"error": {"message": message}}, status=status, headers=headers)
        if trouble == "drop" or (trouble == "stale" and request.transport in self.used_transports):
            request.transport.close()
            return web.Response()
        if trouble == "stale":
            self.used_transports.add(request.transport)
        self.open_count += 1
        try:
            if trouble == "slow":
                await self.gate.wait()
            if body.get("stream"):
                return await self.send_stream(request, body, trouble)
            text = json.dumps({"body": body, "headers": dict(request.headers)})
            reply = self.build_response(body, text) if "input" in body else build_completion(body, text)
            headers = {"Set-Cookie": "caller=1", "Connection": "X-Upstream-Hop", "X-Upstream-Hop": "1"}
            return web.json_response(reply, headers=headers)
        finally:
            self.open_count -= 1

    async def send_stream(self, request, body, trouble):
        """A trouble FAULT@N strikes after N events, of which the first holds no token. See `inject_fault`."""
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        tokens = list(map(str, range(int(request.headers.get("X-Pieces", 3)))))
        events = self.build_response_events(body, tokens) if "input" in body else build_chunks(body, tokens)
        fault, _, position = trouble.partition("@")
        for index, event in enumerate(events):
            if position == str(index):
                await self.inject_fault(request, response, fault)
                return response
            await response.write(f"data: {event if event == '[DONE]' else json.dumps(event)}\n\n".encode())
            await asyncio.sleep(float(request.headers.get("X-Pause", 0)))
        return response

    async def inject_fault(self, request, response, fault):
        """Any other `fault`, such as "truncate", ends the body cleanly but early."""
        if fault in ("break", "framing"):  # The proxy must first have relayed the earlier events.
            await self.gate.wait()
        if fault == "error":
            await response.write(b'data: {"error": {"message": "busy", "code": 503}}\n\n')
        elif fault == "garble":
            await response.write(b'data: {"choices": [\n\n')
        elif fault == "break":
            request.transport.close()
        elif fault == "framing":
            request.transport.write(b"ZZZ\r\nxx")
        if fault in ("stall", "framing"):
            await asyncio.Event().wait()

    def build_response(self, body, text):
        content = [{"type": "output_text", "text": text, "annotations": []}]
        input_tokens = count_input_tokens(body)
        return {
            "id": f"resp_{next(self.response_ids)}",
            "object": "response",
            "created_at": 0,
            "status": "completed",
            "model": body["model"],
            "output": [{"id": "1", "type": "message", "role": "assistant", "status": "completed", "content": content}],
            "usage": {
                "input_tokens": input_tokens,
                "output_tokens": OUTPUT_TOKENS,
                "total_tokens": input_tokens + OUTPUT_TOKENS,
            },
            "error": None,
        }

    def build_response_events(self, body, tokens):
        response = self.build_response(body, "".join(tokens))
        return [
            {"type": "response.created", "response": response | {"output": [], "usage": None}},
            *({"type": "response.output_text.delta", "delta": token} for token in tokens),
            {"type": "response.completed", "response": response},
        ]


def build_usage(body):
    return {"prompt_tokens": count_input_tokens(body), "completion_tokens": OUTPUT_TOKENS}


def build_completion(body, text):
    message = {"role": "assistant", "content": text} | ({"tool_calls": [TOOL_CALL]} if "tools" in body else {})
    choice = {"index": 0, "finish_reason": "stop", "message": message}
    return {"model": body["model"], "choices": [choice], "usage": build_usage(body)}


def build_chunks(body, tokens):
    choices = [{"delta": {"role": "assistant", "content": ""}}, *({"delta": {"content": token}} for token in tokens)]
    choices.append({"delta": {}, "finish_reason": "stop"})
    chunks = [{"model": body["model"], "choices": [{"index": 0} | choice]} for choice in choices]
    if body.get("stream_options", {}).get("include_usage"):
        chunks.append({"model": body["model"], "choices": [], "usage": build_usage(body)})
    return [*chunks, "[DONE]"]


if __name__ == "__main__":
    web.run_app(
        StandInUpstream().app,
        host="127.0.0.1",
        port=int(sys.argv[1]),
        handler_cancellation=True,
        shutdown_timeout=0,
        backlog=4096,
    )
