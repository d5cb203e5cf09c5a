"""What routing needs from the body of a Chat Completions request or a Responses request."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from sweeper.errors import BadInput
from sweeper.table.messages import chat_text

# An image, a recording or a file is billed by what it shows, not by its encoded size. This is about 1,000 tokens.
MEDIA_CHARACTERS = 4_000
MEDIA_TYPES = ("image", "image_url", "input_image", "input_audio", "video_url", "file", "input_file", "document")
# The fields of a message whose values are not billed as text.
UNBILLED_KEYS = ("role", "type", "id", "call_id", "tool_call_id", "status", "cache_control", "encrypted_content")
# The fields of a request that the model receives as JSON.
SCHEMA_KEYS = ("tools", "functions", "response_format", "text")
INPUT_ROLES = ("system", "developer", "user")
# The largest `n` that is priced. OpenAI's own limit is 128.
MAX_CHOICE_COUNT = 10_000


class Api(StrEnum):
    """The routed endpoints. Each value is the path under /v1."""

    CHAT = "chat/completions"
    RESPONSES = "responses"


@dataclass(frozen=True)
class RequestContent:
    """The parts of a request that affect its model or its price.

    Attributes:
        turns: The messages up to the last one from the user. Tool calls and results that follow it are left out.
        metadata: The request's `metadata`.
        character_count: The size of everything that is sent to the model.
        tool_character_count: The part of `character_count` that follows the last user message.
        history_character_count: The part of `character_count` that a stored response passes on to the next request.
            It excludes the tools and the `instructions`, which each request sends anew.
        choice_count: The number of answers that the model is asked to generate.
        is_tool_result: Whether the request ends with the result of a tool call.
        session_key: Identifies the conversation. None if nothing does.
        continues_session: Whether the conversation's last model should answer. False for an opening request.
        is_history_stored: Whether the upstream holds the earlier turns, so that `character_count` excludes them.
    """

    turns: list[dict[str, Any]]
    metadata: Mapping[str, Any]
    character_count: int
    tool_character_count: int
    history_character_count: int
    choice_count: int
    is_tool_result: bool
    session_key: bytes | None
    continues_session: bool
    is_history_stored: bool

    def get_prompt(self, reads_all_turns: bool) -> str:
        """Return the text of all `turns` if `reads_all_turns`, or else that of the last user message."""
        has_user_turn = bool(self.turns) and _is_user_turn(self.turns[-1])
        return chat_text(self.turns[-1:] if has_user_turn and not reads_all_turns else self.turns)


def read_content(api: Api, body: Mapping[str, Any], session_id: str | None = None) -> RequestContent:
    """Extract the content of a request.

    Args:
        api: The endpoint that was called.
        body: The decoded JSON body.
        session_id: The value of the session header, if the request has one.
    """
    messages = _get_messages(api, body)
    metadata = body.get("metadata") or {}
    if not isinstance(metadata, dict):
        raise BadInput("metadata must be a map.")
    user_indices = [index for index, message in enumerate(messages) if _is_user_turn(message)]
    is_tool_result = bool(messages) and _is_tool_result(messages[-1])
    turn_count = user_indices[-1] + 1 if user_indices else len(messages)
    schema_count = sum(len(json.dumps(body[key], ensure_ascii=False)) for key in SCHEMA_KEYS if body.get(key))
    stored_history_id = _get_stored_history_id(body) if api is Api.RESPONSES else None
    session_identity: tuple[str, object] | None = None
    if session_id:
        session_identity = ("header", session_id)
    elif stored_history_id:
        session_identity = ("stored", stored_history_id)
    elif user_indices:
        opening = messages[: user_indices[0] + 1]
        session_identity = ("opening", [(turn.get("role"), _describe_content(turn)) for turn in opening])
    has_reply = any(message.get("role") not in INPUT_ROLES for message in messages)
    message_character_count = count_characters(messages)
    choice_count = body.get("n")
    return RequestContent(
        turns=messages[:turn_count],
        metadata=metadata,
        character_count=message_character_count + schema_count,
        tool_character_count=count_characters(messages[turn_count:]),
        history_character_count=max(0, message_character_count - count_characters(body.get("instructions"))),
        choice_count=choice_count if isinstance(choice_count, int) and 1 <= choice_count <= MAX_CHOICE_COUNT else 1,
        is_tool_result=is_tool_result,
        session_key=hash_session(*session_identity) if session_identity else None,
        continues_session=bool(session_id or stored_history_id or has_reply),
        is_history_stored=bool(stored_history_id),
    )


def hash_session(kind: str, identity: object) -> bytes:
    """Return a fixed-size key for the conversation that `identity` names, so that no prompt is kept in memory."""
    return hashlib.blake2b(repr((kind, identity)).encode(), digest_size=16).digest()


def count_characters(value: Any) -> int:
    """Return the number of characters that are billed in `value`, which is any part of a request or a reply."""
    if isinstance(value, str):
        return len(value)
    if isinstance(value, list):
        return sum(map(count_characters, value))
    if not isinstance(value, dict):
        return 0
    if value.get("type") in MEDIA_TYPES:
        return MEDIA_CHARACTERS
    return sum(count_characters(item) for key, item in value.items() if key not in UNBILLED_KEYS)


def _describe_content(message: Mapping[str, Any]) -> object:
    """Return what identifies `message`. Clients move cache markers between turns, so only its text counts."""
    content = message.get("content")
    return content if isinstance(content, str) else chat_text([{"content": content}])


def _get_messages(api: Api, body: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the request's messages. The `instructions` of a Responses request become a system message."""
    if api is Api.CHAT:
        messages = body.get("messages")
        if not isinstance(messages, list):
            raise BadInput("messages must be a list.")
    else:
        messages = body.get("input") or []
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        if not isinstance(messages, list):
            raise BadInput("input must be a text or a list.")
        if instructions := body.get("instructions"):
            messages = [{"role": "system", "content": instructions}, *messages]
    return [message for message in messages if isinstance(message, dict)]


def _get_stored_history_id(body: Mapping[str, Any]) -> object:
    """Return the id of the earlier response or of the conversation that a Responses request continues, or None."""
    conversation = body.get("conversation")
    conversation_id = conversation.get("id") if isinstance(conversation, dict) else conversation
    return body.get("previous_response_id") or conversation_id


def _is_user_turn(message: Mapping[str, Any]) -> bool:
    return message.get("role") == "user" and not _is_tool_result(message)


def _is_tool_result(message: Mapping[str, Any]) -> bool:
    """Recognise OpenAI's roles and items, and the user message of `tool_result` parts that LiteLLM also accepts."""
    if message.get("role") in ("tool", "function") or str(message.get("type")).endswith("_call_output"):
        return True
    parts = message.get("content")
    if not parts or not isinstance(parts, list):
        return False
    return all(isinstance(part, dict) and part.get("type") == "tool_result" for part in parts)
