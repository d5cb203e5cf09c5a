"""Taking credentials out of a URI or a message, before it is shown or stored."""

import re
from urllib.parse import quote, unquote

# A credential can go by any name, so a URI keeps only the parameters that are known to be none.
HARMLESS_PARAMETERS = {
    *("charset", "driver", "host", "mode", "port", "sslmode", "timeout", "uri"),  # Databases
    *("endpoint_override", "region", "scheme"),  # Object stores
}
HIDDEN = "***"
SHORTEST_SECRET = 3

_SCHEME = r"[A-Za-z][\w+.-]*://"
# A URI that opens the text may hold spaces, and ends at ": ". Further on, only its password may hold them.
_URI = re.compile(
    rf"\A{_SCHEME}(?:(?!: (?!.*@)|\s\S*://).)*"
    rf"|{_SCHEME}(?:[^\s/:@]+:(?!\d+\b)\S[^@\n]*@)?\S*?(?=[\"')\]>.,:;]*(?:\s|\Z))"
)
_HOST_AND_PATH = re.compile(r"(?:.*@)?(?:\[[^\]]*\]|[^:/@]*)(?::\d+)?(?:/.*)?")
_PARAMETERS = re.compile(r"\?(?=[^/?]*=)|[;#](?=[\w ]+=)")
# How an HTTP client quotes a request: a path and a query, with no scheme.
_STRAY_PARAMETER = re.compile(r"(?i)([?&;][\w-]*(?:auth|credential|key|pass|pwd|secret|sig|token)[\w-]*=)[^\s&]+")


def without_credentials(text: str, uri: str = "") -> str:
    """Returns `text`, a URI or a message, with no user info and no secret parameter in any URI that it holds.

    If `text` is what a library said about `uri`, give that too: a library may quote a password by itself, or the
    piece of one that it took for a host. Call this before shortening a text, since half a URI is not recognised.

    >>> without_credentials("postgresql://ann:blue@her/on@db:5432/runs?sslmode=require&pwd=other")
    'postgresql://db:5432/runs?sslmode=require'
    >>> without_credentials("bad port 'blue-heron'", "mysql://ann:blue-heron@db/runs")
    "bad port '***'"
    """
    shown, secrets = _split(uri)
    if secrets:
        text = text.replace(uri, shown)
    text = _URI.sub(lambda found: _split(found[0])[0], text)
    text = _STRAY_PARAMETER.sub(rf"\1{HIDDEN}", text)
    for spelling in sorted(_spellings(secrets), key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(spelling)}(?![^\W_])", HIDDEN, text, flags=re.IGNORECASE)
    return text


def _split(uri: str) -> tuple[str, list[str]]:
    """Returns the URI as it may be shown, and what was taken out. People do not always escape their passwords."""
    scheme, separator, rest = uri.partition("://")
    address, query = _address_and_query(rest)
    secrets = []
    if user_info := _user_info(scheme, address):
        address = address.removeprefix(f"{user_info}@")
        secrets += user_info.split(":", 1)
    kept = []
    for parameter in filter(None, query.split("&")):
        name, equals, value = parameter.partition("=")
        if name.lower() in HARMLESS_PARAMETERS and not re.search("[=@]|%3D|%40", value, re.IGNORECASE):
            kept.append(parameter)
        else:
            secrets.append(value if equals else name)
    return f"{scheme}{separator}{address}{'?' * bool(kept)}{'&'.join(kept)}", secrets


def _address_and_query(rest: str) -> tuple[str, str]:
    """A question mark before the host is part of the password. In a local path, ";" and "#" are part of a name."""
    for mark in _PARAMETERS.finditer(rest):
        address = rest[: mark.start()]
        after_host = _HOST_AND_PATH.fullmatch(address) or "@" not in rest[mark.end() :]
        if after_host and (mark[0] == "?" or not rest.startswith("/")):
            return address, rest[mark.end() :]
    return rest, ""


def _user_info(scheme: str, address: str) -> str:
    """A password runs to the last "@". With no password, an "@" after a slash is part of the path."""
    authority = address.partition("/")[0]
    if ":" in authority:
        return address.rpartition("@")[0]
    names_a_container = scheme.startswith(("abfs", "wasb"))
    return "" if names_a_container else authority.rpartition("@")[0]


def _spellings(secrets: list[str]) -> set[str]:
    """Each secret as written, escaped and unescaped, and the pieces that a parser may cut it into."""
    whole = {spelling for secret in secrets for spelling in (secret, unquote(secret), quote(secret, safe=""))}
    pieces = {piece for spelling in whole for piece in re.split(r"[\s@:/?#&;=\[\]\\'\"]", spelling)}
    return {spelling for spelling in whole | pieces if len(spelling) >= SHORTEST_SECRET}


def stored_location(location: str) -> str:
    """A table's path or URI as it may be stored. Unless it has user info or a query, it stays exactly as it is."""
    return without_credentials(location) if re.search(r"://[^/]*(@|:(?!\d+/))|://.*\?", location) else location


def has_credentials(location: str) -> bool:
    """Return whether the path or URI `location` has user info, or a parameter that is not known to be harmless."""
    return stored_location(location) != location
