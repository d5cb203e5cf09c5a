"""The proxy's Prometheus metrics. Models are labelled with the table's names."""

import collections
import math
from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, generate_latest

from sweeper.serving.budget import SpendTarget

# The outcomes of a call, besides the HTTP status of an error.
ANSWERED = "answered"
TIMEOUT = "timeout"
NO_ANSWER = "no answer"
HUNG_UP = "hung up"
STREAM_ERROR = "stream error"
# Prometheus' increase() misses the first event of a series that did not start at 0, so these exist from the start.
UPSTREAM_STATUSES = (400, 401, 403, 404, 408, 409, 410, 413, 422, 429, 500, 502, 503, 504, 529)
OUTCOMES = (ANSWERED, TIMEOUT, NO_ANSWER, HUNG_UP, STREAM_ERROR, *map(str, UPSTREAM_STATUSES))
REJECTION_STATUSES = (400, 413, 500)
# The share of out-of-distribution requests is that of this many of the latest.
DRIFT_WINDOW = 1_000
# Requests may have different budgets, so a budget counts as unreachable if it was for any of this many latest calls.
UNREACHABLE_WINDOW = 20


class ProxyMetrics:
    """Counts calls and spend. Call `register_router` before anything else."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self._served_counts = collections.Counter[str]()
        self._drift_flags = collections.deque[bool](maxlen=DRIFT_WINDOW)
        self._unreachable_flags = collections.deque[bool](maxlen=UNREACHABLE_WINDOW)
        self._spend_sum = 0.0
        self._expected_cost_sum = 0.0
        self._budget_sum = 0.0
        self._requests = self._add_counter("requests", "Calls to each model, by outcome", "model", "outcome")
        self._refused = self._add_counter("refused", "Requests that the proxy itself rejected or failed", "status")
        self._spend = self._add_counter("spend", "The price of all calls that may be billed", "model")
        self._expected_spend = self._add_counter(
            "expected_spend", "What the sweep expects the answered requests to cost"
        )
        self._request_bytes = self._add_counter("request_bytes", "The size of the answered requests")
        self._reloads = self._add_counter("reloads", "Changes to the served directory, by outcome", "outcome")
        self._out_of_distribution = self._add_counter(
            "out_of_distribution", "Answered requests that are unlike the training rows"
        )
        self._out_of_distribution_share = self._add_gauge(
            "out_of_distribution_share", "The share of the latest answered requests that are unlike the training rows"
        )
        self._shares = self._add_gauge("share", "The share of the answered requests", "model")
        self._mean_cost = self._add_gauge("mean_cost", "The spend per answered request")
        self._expected_cost = self._add_gauge("expected_cost", "What the sweep expects an answered request to cost")
        self._budget = self._add_gauge("budget", "The mean budget of the answered requests")
        self._price_factor = self._add_gauge("price_factor", "The factor by which budget control has raised prices")
        self._budget_unreachable = self._add_gauge(
            "budget_unreachable", "1 while even the cheapest model cannot meet the budget"
        )
        self._price_factor.set(1)
        for status in REJECTION_STATUSES:
            self._refused.labels(status)
        for outcome in ("loaded", "failed"):
            self._reloads.labels(outcome)

    def register_router(self, models: Sequence[str], default_target: SpendTarget) -> None:
        """Start the series of `models` at 0. `default_target` is reported until a request has been answered."""
        self._default_target = default_target
        for model in models:
            self._served_counts[model] += 0
            self._spend.labels(model)
            for outcome in OUTCOMES:
                self._requests.labels(model, outcome)

    def record_rejection(self, status: int) -> None:
        self._refused.labels(status).inc()

    def record_reload(self, is_loaded: bool) -> None:
        self._reloads.labels("loaded" if is_loaded else "failed").inc()

    def record_call(self, model: str, outcome: str, price: float) -> None:
        """Count a call to `model`. `price` is NaN for a router of format 1, which stores no prices."""
        self._requests.labels(model, outcome).inc()
        self._spend.labels(model).inc(price)
        self._spend_sum += price

    def record_served_request(self, model: str, target: SpendTarget, is_out_of_distribution: bool) -> None:
        """Count a request with the spend `target` whose answer came from `model`."""
        self._served_counts[model] += 1
        self._expected_spend.inc(target.expected_cost)
        self._expected_cost_sum += target.expected_cost
        self._budget_sum += target.budget
        self._out_of_distribution.inc(is_out_of_distribution)
        self._drift_flags.append(is_out_of_distribution)

    def record_request_size(self, byte_count: int) -> None:
        self._request_bytes.inc(byte_count)

    def record_control_state(self, price_factor: float, is_unreachable: bool) -> None:
        self._price_factor.set(price_factor)
        self._unreachable_flags.append(is_unreachable)

    def render_text(self) -> bytes:
        """Return all metrics in Prometheus' text format."""
        count = self._served_counts.total()
        self._mean_cost.set(self._spend_sum / count if count else math.nan)
        self._expected_cost.set(self._expected_cost_sum / count if count else self._default_target.expected_cost)
        self._budget.set(self._budget_sum / count if count else self._default_target.budget)
        self._out_of_distribution_share.set(sum(self._drift_flags) / max(1, len(self._drift_flags)))
        self._budget_unreachable.set(any(self._unreachable_flags))
        for model, model_count in self._served_counts.items():
            self._shares.labels(model).set(model_count / count if count else math.nan)
        return generate_latest(self._registry)

    def _add_counter(self, name: str, description: str, *labels: str) -> Counter:
        return Counter(f"router_{name}", description, labels, registry=self._registry)

    def _add_gauge(self, name: str, description: str, *labels: str) -> Gauge:
        return Gauge(f"router_{name}", description, labels, registry=self._registry)
