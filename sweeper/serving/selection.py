"""Choosing the model for each call, and accounting for the call when it ends."""

import logging
import math
import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sweeper.serving.budget import NEUTRAL_LEVEL, WEIGHT_FACTORS, BudgetController, Reservation
from sweeper.serving.content import hash_session
from sweeper.serving.deployment import Evaluation, RoutedRequest
from sweeper.serving.lru import LruCache
from sweeper.serving.metrics import ProxyMetrics
from sweeper.serving.pricing import PriceEstimate, PriceModel, TokenUsage
from sweeper.serving.settings import ServerSettings
from trainers.arrays import Array

logger = logging.getLogger(__name__)

MAX_SESSIONS = 100_000
# The router's choice stands until the weighted price difference to another model has grown by this fraction.
DEAD_ZONE = 0.25
# The preferred model wins a tie.
TIE_BREAK = 1e-12
# In typical errors: what the prompt cache of a conversation's model is worth.
SESSION_BONUS = 0.02
# Budgets within about 19 % of each other share a controller, which bounds the number of controllers.
CONTROLLERS_PER_DOUBLING = 4
WARNING_INTERVAL_SECONDS = 600
# By level: the factors on the router's cost weight for the input that the table lacked, and for the whole price.
PRICE_FACTORS = np.column_stack([np.minimum(WEIGHT_FACTORS, 1), np.maximum(WEIGHT_FACTORS - 1, 0)])


class Session(NamedTuple):
    """A conversation's last model, the budget that chose it, and the conversation's size in characters."""

    model: str
    budget: float
    character_count: int


@dataclass(frozen=True)
class ModelCall:
    """A call that `ModelSelector.begin_call` has decided on."""

    request: RoutedRequest
    evaluation: Evaluation
    model_index: int
    estimate: PriceEstimate
    reservation: Reservation | None

    @property
    def model(self) -> str:
        return self.request.deployment.stored.models[self.model_index]


class CallResult(NamedTuple):
    """How a call ended.

    Attributes:
        outcome: The label of the request counter.
        is_billed: Whether the upstream may charge for it.
        is_served: Whether the caller received the answer, or as much of it as the caller wanted.
        usage: The token counts that the upstream reported, if any.
        output_length: The number of generated characters that were received.
        response_id: The id by which a later Responses request can continue the conversation.
    """

    outcome: str
    is_billed: bool
    is_served: bool = False
    usage: TokenUsage | None = None
    output_length: int = 0
    response_id: str | None = None


class ModelSelector:
    """Holds the state that traffic changes, which outlives a reload of the router. Use it from one thread."""

    def __init__(self, settings: ServerSettings, metrics: ProxyMetrics) -> None:
        self._controls_budget = settings.controls_budget
        self._metrics = metrics
        self._price_model = PriceModel(settings.token_rates)
        self._sessions = LruCache[bytes, Session](MAX_SESSIONS)
        self._controllers: dict[float, BudgetController] = {}
        self._next_warning_time = -math.inf

    def begin_call(self, request: RoutedRequest, evaluation: Evaluation, excluded: frozenset[int]) -> ModelCall:
        """Choose the model for `request`. Every call must be passed to `end_call`.

        Args:
            request: The request.
            evaluation: The router's evaluation of it, without the models in `excluded`.
            excluded: The indices of the models that must not be chosen.
        """
        content = request.content
        target = request.router.spend_target
        session = self._sessions.get(content.session_key) if content.session_key and content.continues_session else None
        stored_length = session.character_count if session and content.is_history_stored else 0
        estimate = self._price_model.estimate_prices(
            request, evaluation.table_prices, content.character_count + stored_length
        )
        session_index = _find_session_model(request, session, excluded)
        choices = _choose_by_level(request, evaluation, estimate, session_index, excluded)
        cost_curve = estimate.totals[choices]
        reservation = None
        if not math.isnan(target.budget) and np.isfinite(cost_curve).all():
            controller = self._get_controller(target.budget)
            min_price = min(price for index, price in enumerate(estimate.totals.tolist()) if index not in excluded)
            added_length = max(0, estimate.character_count - request.prompt_length)
            added_price = added_length * estimate.character_rates[choices[NEUTRAL_LEVEL]]
            reservation = controller.reserve_call(cost_curve, min_price, added_price, target)
            self._report_controller(controller, request)
        call = ModelCall(
            request,
            evaluation,
            int(choices[reservation.level if reservation else NEUTRAL_LEVEL]),
            estimate,
            reservation,
        )
        if content.session_key and content.continues_session and session is None:
            # Concurrent requests of a new session must not each choose for themselves.
            self._sessions[content.session_key] = Session(call.model, target.budget, 0)
        return call

    def end_call(self, call: ModelCall, result: CallResult) -> None:
        """Account for `call`, which ended with `result`, and remember its model for the conversation."""
        request = call.request
        price = 0.0
        if result.is_billed:
            token_price = self._price_model.compute_price(call.model, call.estimate, result.usage, result.output_length)
            price = float(call.estimate.totals[call.model_index]) if token_price is None else token_price
        if call.reservation:
            self._get_controller(call.reservation.budget).settle_call(call.reservation, price, result.is_served)
        self._metrics.record_call(call.model, result.outcome, price)
        if not result.is_served:
            return
        target = request.router.spend_target
        content = request.content
        stored_length = call.estimate.character_count - content.character_count
        history_length = stored_length + content.history_character_count + result.output_length
        session = Session(call.model, target.budget, history_length)
        if content.session_key:
            self._sessions[content.session_key] = session
        if result.response_id:
            self._sessions[hash_session("stored", result.response_id)] = session
        self._metrics.record_served_request(call.model, target, request.is_out_of_distribution(call.evaluation))

    def _get_controller(self, budget: float) -> BudgetController:
        key = round(CONTROLLERS_PER_DOUBLING * math.log2(budget)) if 0 < budget < math.inf else -math.inf
        if key not in self._controllers:
            self._controllers[key] = BudgetController(self._controls_budget)
        return self._controllers[key]

    def _report_controller(self, controller: BudgetController, request: RoutedRequest) -> None:
        self._metrics.record_control_state(
            max(1.0, WEIGHT_FACTORS[min(controller.level, len(WEIGHT_FACTORS) - 2)]), controller.is_unreachable
        )
        if controller.is_unreachable and time.monotonic() >= self._next_warning_time:
            self._next_warning_time = time.monotonic() + WARNING_INTERVAL_SECONDS
            logger.warning(
                "The budget of %g cannot be met: recent requests cost more than that even on the cheapest model that "
                "can answer them. Shorten the requests, or raise the budget.",
                request.router.spend_target.budget,
            )


def _find_session_model(request: RoutedRequest, session: Session | None, excluded: frozenset[int]) -> int | None:
    """Return the index of the model of `session`, or None if it is unavailable or the request has a lower budget."""
    models = request.deployment.stored.models
    if session is None or session.model not in models or models.index(session.model) in excluded:
        return None
    if request.router.spend_target.budget < session.budget and not request.content.is_tool_result:
        return None
    return models.index(session.model)


def _choose_by_level(
    request: RoutedRequest,
    evaluation: Evaluation,
    estimate: PriceEstimate,
    session_index: int | None,
    excluded: frozenset[int],
) -> Array:
    """Return the index of the model that `request` gets at each level of budget control.

    The preferred model is `session_index`, or the router's choice if that is None. A cheaper model replaces it once the
    weighted saving exceeds the preferred model's lead in estimated utility.
    """
    content = request.content
    router = request.router
    stored = request.deployment.stored
    preferred = evaluation.model_index if session_index is None else session_index
    is_pinned = content.is_tool_result and session_index is not None
    if is_pinned or not router.weighs_cost or not math.isfinite(estimate.totals.sum()):
        return np.full(len(WEIGHT_FACTORS), preferred)

    is_candidate = estimate.totals < estimate.totals[preferred]
    for index in excluded:
        is_candidate[index] = False
    if stored.shares:  # Moving requests to a model with a `max_share` would overload it.
        is_candidate &= np.array(stored.shares) >= 1
    if not is_candidate.any():
        return np.full(len(WEIGHT_FACTORS), preferred)
    savings = router.cost_weight * (estimate.totals[preferred] - estimate.totals)
    table_savings = router.cost_weight * (evaluation.table_prices[preferred] - evaluation.table_prices)
    table_savings[np.isnan(table_savings)] = 0  # A router of format 1 stores no prices.
    # The router's choice leads by definition, even where it is a policy that disagrees with the estimates.
    leads = np.fmax(evaluation.merits[preferred] - evaluation.merits - table_savings, DEAD_ZONE * np.abs(table_savings))
    if session_index is None:
        known_length = min(request.prompt_length, request.deployment.length_prices.max_length)
        added_length = max(0, estimate.character_count - content.tool_character_count - known_length)
    else:
        added_length = 0
        leads += SESSION_BONUS * stored.yardstick.unit
    added_savings = router.cost_weight * added_length * (estimate.character_rates[preferred] - estimate.character_rates)
    leads[~is_candidate] = np.inf
    leads[preferred] = -TIE_BREAK
    return (PRICE_FACTORS @ np.array([added_savings, savings]) - leads).argmax(1)
