"""The validated options of `sweep serve`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from yarl import URL

from sweeper.errors import BadInput, hint, quoted

LOCAL_HOSTS = {"127.0.0.1", "localhost", "::1", "0.0.0.0", "::"}
# Just under the 600 s of OpenAI's clients, which would otherwise time out first and send the request again.
GENERATION_TIMEOUT_SECONDS = 595


class TokenRates(NamedTuple):
    """The price of one input token and of one output token, in the table's unit."""

    input: float
    output: float


@dataclass(frozen=True)
class ServerSettings:
    """Everything that `sweep serve` is told besides the directory of the router.

    Attributes:
        upstream_url: The base URL of the server that has the models.
        listen_url: The base URL of the proxy.
        stream_timeout: The seconds to wait for a stream's first token.
        max_request_bytes: The size limit of a request body.
        goal: The keyword arguments of `StoredRouter.with_goal`.
        unavailable: The models that get no request.
        upstream_names: The upstream's name for each model that it names differently from the table.
        token_rates: The rates of each model that is billed by token.
        prompt_column: The feature that the messages fill, if the user has named it.
        controls_budget: Whether overspending changes the choice of model.
    """

    upstream_url: URL
    listen_url: URL
    stream_timeout: float
    max_request_bytes: int
    goal: Mapping[str, Any] = field(default_factory=dict)
    unavailable: Sequence[str] = ()
    upstream_names: Mapping[str, str] = field(default_factory=dict)
    token_rates: Mapping[str, TokenRates] = field(default_factory=dict)
    prompt_column: str | None = None
    controls_budget: bool = True

    def __post_init__(self) -> None:
        hosts = {self.upstream_url.host, self.listen_url.host}
        if self.upstream_url.port == self.listen_url.port and (len(hosts) == 1 or hosts <= LOCAL_HOSTS):
            raise BadInput(
                f"--upstream: {self.upstream_url} is where the proxy itself would listen. Give another --port."
            )

    @property
    def generation_timeout(self) -> float:
        """The seconds to wait for an unstreamed answer, or for a stream's next event after its first token."""
        return max(self.stream_timeout, GENERATION_TIMEOUT_SECONDS)

    def get_upstream_name(self, model: str) -> str:
        """Return the upstream's name for the table's `model`."""
        return self.upstream_names.get(model, model)

    def validate_models(self, models: Sequence[str]) -> None:
        """Raise `BadInput` if an option names a model that is not among `models`."""
        options = {"--name": self.upstream_names, "--price": self.token_rates, "--unavailable": self.unavailable}
        for option, named_models in options.items():
            if unknown := sorted(set(named_models) - set(models)):
                raise BadInput(f"{option}: no model {quoted(unknown[0])}. {hint(unknown[0], models)}")


def parse_token_rates(text: str) -> TokenRates | None:
    """Parse `text` as INPUT,OUTPUT. Return None unless it is two finite numbers from 0 up."""
    try:
        input_rate, output_rate = map(float, text.split(","))
    except ValueError:
        return None
    rates = TokenRates(input_rate, output_rate)
    return rates if all(0 <= rate < math.inf for rate in rates) else None


def parse_upstream_url(text: str) -> URL:
    """Parse `text` as an OpenAI client's base URL. An empty path stands for /v1."""
    try:
        url = URL(text.strip())
    except ValueError:
        url = URL()
    is_endpoint = url.path.rstrip("/").endswith(("/chat/completions", "/responses"))
    if url.scheme not in ("http", "https") or not url.host or is_endpoint:
        raise BadInput("--upstream: give a base URL such as http://127.0.0.1:4000/v1.")
    if url.user or url.password or url.query_string:
        raise BadInput("--upstream: give it with no password and no query. Each caller sends its own key.")
    return url.with_path(url.path.rstrip("/") or "/v1")


def build_listen_url(host: str, port: int) -> URL:
    """Return the base URL of a proxy that listens on `host` and `port`."""
    try:
        return URL.build(scheme="http", host=host, port=port, path="/v1")
    except ValueError:
        raise BadInput(f"--host: {quoted(host)} is no address. Write one such as 127.0.0.1, with no port.") from None
