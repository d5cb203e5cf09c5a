"""Resting a model that is rate-limited or keeps failing, and trying it again later."""

from dataclasses import dataclass
from time import monotonic

from sweeper.serving.failures import FailureKind
from sweeper.serving.lru import LruCache

FAILURE_THRESHOLD = 3
# The cooldown doubles each time that the model fails again after one.
INITIAL_COOLDOWN_SECONDS = 5
MAX_COOLDOWN_SECONDS = 60
MAX_RETRY_AFTER_SECONDS = 3_600
MAX_CIRCUITS = 10_000


@dataclass
class _Circuit:
    failure_count: int = 0
    cooldown_seconds: float = 0.0
    open_until: float = 0.0


class CircuitBreaker:
    """Tracks failures by upstream model name.

    Rate limits and access to a model belong to an API key, so those failures rest the model only for the `caller`, a
    hash of the request's credentials. Server errors rest it for everyone.
    """

    def __init__(self) -> None:
        self._circuits = LruCache[tuple[str, int | None], _Circuit](MAX_CIRCUITS)

    def is_open(self, name: str, caller: int) -> bool:
        """Return whether the model `name` is resting for `caller`."""
        return any(circuit.open_until > monotonic() for circuit in self._get_circuits(name, caller))

    def record_attempt(self, name: str, caller: int) -> None:
        """Note that a call begins. After repeated failures it is a probe, and other requests wait for its result."""
        for circuit in self._get_circuits(name, caller):
            if circuit.cooldown_seconds and circuit.open_until <= monotonic():
                circuit.cooldown_seconds = min(2 * circuit.cooldown_seconds, MAX_COOLDOWN_SECONDS)
                circuit.open_until = monotonic() + circuit.cooldown_seconds

    def record_success(self, name: str, caller: int) -> None:
        """Forget the failures of the model `name`. A `Retry-After` stays, since the call may have begun before it."""
        for key in ((name, None), (name, caller)):
            if (circuit := self._circuits.get(key)) and (circuit.cooldown_seconds or circuit.open_until <= monotonic()):
                self._circuits.discard(key)

    def record_failure(self, name: str, caller: int, kind: FailureKind, retry_after: float | None) -> None:
        """Count a failure of `kind`. `retry_after` is the number of seconds that the upstream asked for, if any."""
        if kind in (FailureKind.BAD_REQUEST, FailureKind.INCAPABLE):
            return
        key = (name, None if kind is FailureKind.SERVER_ERROR else caller)
        if retry_after is not None:
            self._circuits[key] = _Circuit(open_until=monotonic() + min(retry_after, MAX_RETRY_AFTER_SECONDS))
            return
        circuit = self._circuits.get(key) or _Circuit()
        self._circuits[key] = circuit
        circuit.failure_count += 1
        if circuit.failure_count >= FAILURE_THRESHOLD:
            circuit.cooldown_seconds = circuit.cooldown_seconds or INITIAL_COOLDOWN_SECONDS
            circuit.open_until = max(circuit.open_until, monotonic() + circuit.cooldown_seconds)

    def _get_circuits(self, name: str, caller: int) -> list[_Circuit]:
        return [circuit for key in ((name, None), (name, caller)) if (circuit := self._circuits.get(key))]
