"""Classifying an upstream's errors, by whether another model may answer and whether the model should rest."""

import math
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from enum import Enum, auto

# Only this many characters of an error are searched, since it may quote the whole request.
MAX_SEARCH_LENGTH = 4_000
# LiteLLM relays a provider's headers under a prefix.
RETRY_AFTER_HEADERS = ("Retry-After", "llm_provider-retry-after")
# Providers report all of these as a 400, and share no error code for them, so only their wording tells them apart.
_UNKNOWN_MODEL = re.compile(
    r"model_not_(found|available)|(invalid|unknown|no such) model|model_access_denied|deployment_?not_?found"
    r"|no healthy deployments|\bmodel\b( \S+){0,4} (not exist|not found|decommissioned|deprecated|retired|no longer)",
    re.IGNORECASE,
)
_TOO_LONG = re.compile(
    r"context[ _]?(length|window|size|limit)|too (long|many (input |total )?tokens)|max(imum)?[ _]model[ _]len"
    r"|exceeds? the (max|limit of \d+ tokens)|token limit|max_(completion_|output_)?tokens.{0,40}?(too large|>)",
    re.IGNORECASE,
)
_UNSUPPORTED = re.compile(
    r"unsupported|(not|n't|only) (\w+ )?support|not (a )?(multi-?modal|vision)|enable-auto-tool-choice"
    r"|at most 0 (image|audio|video)|no endpoints found|(tool|function|vision|image).{0,40}?not (enabled|available)",
    re.IGNORECASE,
)
# These match a pattern above, but are faults of the request.
_INVALID_INPUT = re.compile(
    r"invalid_(image|base64|function_parameters|json_schema)|image_parse_error|unsupported image\b(?! input)"
    r"|string_above_max_length|array_above_max_length|previous.response",
    re.IGNORECASE,
)


class FailureKind(Enum):
    """Why a call failed."""

    # Every model would reject the request.
    BAD_REQUEST = auto()
    # This model cannot take this request, for its length, its tools or its images.
    INCAPABLE = auto()
    # The upstream does not offer this model to this caller.
    UNKNOWN_MODEL = auto()
    RATE_LIMITED = auto()
    # A server error, a timeout or a broken reply.
    SERVER_ERROR = auto()


def classify_error(status: int, body: bytes) -> FailureKind:
    """Return the kind of the error that has the HTTP `status` and `body`."""
    if status == 429:
        return FailureKind.RATE_LIMITED
    if status == 408 or status >= 500:
        return FailureKind.SERVER_ERROR
    text = body[:MAX_SEARCH_LENGTH].decode(errors="replace")
    if status < 400 or _INVALID_INPUT.search(text):
        return FailureKind.BAD_REQUEST
    if _UNKNOWN_MODEL.search(text):
        return FailureKind.UNKNOWN_MODEL
    if status == 413 or (status in (400, 404, 422) and (_TOO_LONG.search(text) or _UNSUPPORTED.search(text))):
        return FailureKind.INCAPABLE
    return FailureKind.UNKNOWN_MODEL if status in (404, 410) else FailureKind.BAD_REQUEST


def get_retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the positive number of seconds that `headers` ask a client to wait, or None."""
    return next(filter(None, (parse_retry_after(headers.get(name)) for name in RETRY_AFTER_HEADERS)), None)


def parse_retry_after(value: str | None) -> float | None:
    """Return the seconds that a `Retry-After` header with `value` asks for, or None if it is absent or invalid."""
    if value is None:
        return None
    try:
        seconds = float(value)
    except ValueError:
        try:
            seconds = parsedate_to_datetime(value).timestamp() - time.time()
        except ValueError, OverflowError:
            return None
    return max(0.0, seconds) if math.isfinite(seconds) else None
