"""Reading a model's reply, whole or as server-sent events, in the Chat Completions or the Responses format."""

import json
import re
from collections.abc import AsyncGenerator, AsyncIterable
from itertools import pairwise
from typing import Any

from sweeper.serving.content import count_characters
from sweeper.serving.pricing import TokenUsage

_EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\r\r")
# The events of a Responses stream that precede the model's first output, and those that end the stream.
PREAMBLE_EVENTS = ("response.created", "response.queued", "response.in_progress", "response.content_part.added")
FINAL_EVENTS = ("response.completed", "response.incomplete")
# An error inside a 200 response may name its status only in words.
STATUS_BY_ERROR_NAME = {
    "rate_limit_exceeded": 429,
    "rate_limit_error": 429,
    "context_length_exceeded": 400,
    "invalid_request_error": 400,
    "invalid_prompt": 400,
}
MAX_TOKEN_COUNT = 10**12


class MalformedReplyError(Exception):
    """A reply that is not valid JSON, or a stream that ends before the answer does."""


class ReplyReader:
    """Accumulates what accounting and failover need from one reply.

    Attributes:
        usage: The token counts, once the upstream has reported them.
        output_length: The number of characters generated so far.
        response_id: The id of a Responses reply.
        error: The error object that the reply holds, if any.
        has_output: Whether the model has begun to answer.
        is_finished: Whether the model has finished every choice. Its `usage` may still follow.
        is_closed: Whether the stream's last event has arrived.
    """

    def __init__(self, choice_count: int) -> None:
        """`choice_count` is the number of answers that the request asks for."""
        self.usage: TokenUsage | None = None
        self.output_length = 0
        self.response_id: str | None = None
        self.error: dict[str, Any] | None = None
        self.has_output = False
        self.is_finished = False
        self.is_closed = False
        self._choice_count = choice_count
        self._finished_choice_count = 0

    @property
    def error_status(self) -> int:
        """The HTTP status that `error` stands for. It is 502 if the error names none."""
        for key in ("code", "status", "status_code", "type"):
            name = str((self.error or {}).get(key))
            if re.fullmatch("[45][0-9][0-9]", name):
                return int(name)
            if name in STATUS_BY_ERROR_NAME:
                return STATUS_BY_ERROR_NAME[name]
        return 502

    def read_body(self, body: bytes) -> None:
        """Read the `body` of an unstreamed reply."""
        reply = _decode_object(body)
        self._read_summary(reply)
        messages = [choice.get("message") for choice in _get_choices(reply)]
        self.output_length = count_characters(messages or reply.get("output"))

    def read_event(self, event: bytes) -> bool:
        """Read one server-sent `event`. Return whether it holds nothing but the usage of a chat completion."""
        data = b"\n".join(line[5:] for line in event.splitlines() if line.startswith(b"data:")).strip()
        if not data:
            return False
        if data == b"[DONE]":
            self.has_output = self.is_finished = self.is_closed = True
            return False
        payload = _decode_object(data)
        if str(payload.get("type")).startswith("response."):
            self._read_response_event(payload)
            return False
        self._read_summary(payload)
        choices = _get_choices(payload)
        length = count_characters([choice.get("delta") for choice in choices])
        finished_count = sum(bool(choice.get("finish_reason")) for choice in choices)
        is_last = finished_count > 0
        self.output_length += length
        self.has_output |= not self.error and (length > 0 or is_last)
        self._finished_choice_count += finished_count
        self.is_finished |= self._finished_choice_count >= self._choice_count
        return bool(payload.get("usage")) and not (length or is_last or self.error)

    def _read_response_event(self, payload: dict[str, Any]) -> None:
        event_type = payload["type"]
        if isinstance(payload.get("response"), dict):
            self._read_summary(payload["response"])
        if event_type == "response.failed":
            self.error = self.error or {"message": "The response failed."}
            return
        item = payload.get("item")
        opens_message = (
            event_type == "response.output_item.added" and isinstance(item, dict) and item.get("type") == "message"
        )
        self.output_length += count_characters(payload.get("delta"))
        self.has_output |= event_type not in PREAMBLE_EVENTS and not opens_message
        if event_type in FINAL_EVENTS:
            self.is_finished = self.is_closed = True

    def _read_summary(self, reply: dict[str, Any]) -> None:
        """Read the id, the usage and the error of `reply`, which is a whole reply or one chunk."""
        if reply.get("object") == "response" and isinstance(reply.get("id"), str):
            self.response_id = reply["id"]
        if error := reply.get("error"):
            self.error = error if isinstance(error, dict) else {"message": str(error)}
        elif "error" in (reply.get("type"), reply.get("object")):
            self.error = reply
        if isinstance(usage := reply.get("usage"), dict):
            self.usage = _parse_usage(usage) or self.usage


async def split_events(chunks: AsyncIterable[bytes]) -> AsyncGenerator[list[bytes]]:
    """Yield the server-sent events that each of `chunks` completes, with their blank lines, and then any remainder."""
    buffer = bytearray()
    async for chunk in chunks:
        search_start = max(0, len(buffer) - 3)
        buffer += chunk
        ends = [0, *(match.end() for match in _EVENT_END.finditer(buffer, search_start))]
        events = [bytes(buffer[start:end]) for start, end in pairwise(ends)]
        del buffer[: ends[-1]]
        yield events
    if buffer:
        yield [bytes(buffer)]


def _parse_usage(usage: dict[str, Any]) -> TokenUsage | None:
    """Return the token counts in `usage`, or None if they are missing, invalid or all 0."""
    counts = {
        key: count for key, count in usage.items() if isinstance(count, int | float) and 0 <= count < MAX_TOKEN_COUNT
    }
    input_tokens = counts.get("prompt_tokens", counts.get("input_tokens"))
    output_tokens = counts.get("completion_tokens", counts.get("output_tokens"))
    if input_tokens is None:
        return None
    if "total_tokens" in counts:  # Some providers count billed reasoning tokens only in the total.
        output_tokens = max(output_tokens or 0, counts["total_tokens"] - input_tokens)
    if output_tokens is None or not (input_tokens or output_tokens):
        return None
    return TokenUsage(input_tokens, output_tokens)


def _decode_object(text: bytes) -> dict[str, Any]:
    try:
        value = json.loads(text.decode(errors="replace"))
    except ValueError, RecursionError:
        raise MalformedReplyError from None
    if not isinstance(value, dict):
        raise MalformedReplyError
    return value


def _get_choices(reply: dict[str, Any]) -> list[dict[str, Any]]:
    choices = reply.get("choices")
    return [choice for choice in choices if isinstance(choice, dict)] if isinstance(choices, list) else []
