"""One loaded router, and its evaluation on requests. Nothing here changes with traffic, so threads can share it."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sweeper.errors import BadInput
from sweeper.features.length_prices import make_placeholder_cells
from sweeper.routing.estimates import Estimates, decode_estimates, encode_inputs, get_length_prices, mean_estimates
from sweeper.routing.router import Router
from sweeper.routing.stored import StoredRouter
from sweeper.serving.budget import SpendTarget
from sweeper.serving.content import RequestContent
from sweeper.serving.drift import is_out_of_distribution
from sweeper.serving.features import FeatureReader
from sweeper.table.source import Columns
from trainers.arrays import Array

BUDGET_HEADER = "X-Router-Budget"
MAX_CACHED_BUDGETS = 64
# The lowest cost weight, in typical errors per mean cost. The most accurate router has none, and it must be scalable.
MIN_COST_WEIGHT = 1e-3


class Evaluation(NamedTuple):
    """What the router makes of one row.

    Attributes:
        model_index: The model that `Router.route` gives the row.
        merits: [models], one less each model's expected loss.
        table_prices: [models], the estimated prices of a row of the table with these features.
        inputs: The standardised inputs, or None if the row could not be encoded.
    """

    model_index: int
    merits: Array
    table_prices: Array
    inputs: Array | None


class RequestRouter(Router):
    """A router that gives a row's route and its estimates from a single encoding of the row.

    Attributes:
        spend_target: What a request is expected to cost, and may cost.
        cost_weight: The loss that one unit of cost is worth at this router's operating point.
        weighs_cost: Whether the goal trades accuracy for cost, as a budget or an error price does.
    """

    def __init__(self, stored: StoredRouter) -> None:
        super().__init__(stored)
        goal = stored.goal
        expected = stored.pick.expected
        cost_deviation = expected.cost_se * math.sqrt(stored.units)
        cost_skewness = expected.cost_skew * math.sqrt(stored.units)
        budget = math.nan if goal.budget is None else goal.budget
        self.spend_target = SpendTarget(budget, self.cost, cost_deviation, cost_skewness)
        min_weight = MIN_COST_WEIGHT * stored.yardstick.unit / (goal.budget or self.cost or 1)
        self.cost_weight = max(min_weight, stored.offer.worth_of_cost(stored.pick, goal))
        self.weighs_cost = goal.budget is not None or goal.error_price is not None
        self._estimator = stored.estimator(combines=False)
        self._input_columns = set(stored.encoder.columns([0]))
        self._mean_estimates = mean_estimates(stored, 1)
        self._planned_outages = {self._numbers(())}

    def has_failover_plan(self, excluded: frozenset[int]) -> bool:
        """Return whether the plan for routing without the models in `excluded` is cached. Making one takes a while."""
        return excluded in self._planned_outages

    def evaluate_row(self, columns: Columns, excluded: frozenset[int]) -> Evaluation:
        """Evaluate the single row in `columns`, while the models with the indices in `excluded` are unavailable."""
        player = self._select_player({name: [None] for name in columns}, excluded)
        self._planned_outages.add(excluded)
        model_index = None
        inputs = None
        raw_scores = {}
        # A failover plan may be a chain, or read the predictor's answer, although the router itself does neither.
        if player.calls == 1 and set(player.columns) <= columns.keys():
            batch, moves = player.play(columns, 1)
            model_index = int(moves.route[0])
            if any(policy.reads_numbers for policy in player.detour.point.sides):
                inputs = batch.inputs
                raw_scores = batch.raw
        if inputs is None and self._input_columns <= columns.keys():
            with suppress(BadInput):  # The route does not depend on the unreadable feature.
                inputs = encode_inputs(self._stored, columns, 1)
        estimates: Estimates = self._mean_estimates
        if inputs is not None and (estimator := self._estimator):
            if (scores := raw_scores.get(estimator.source)) is None:
                scores = self._scorer.shipped(estimator, inputs)
            estimates = decode_estimates(self._stored, estimator, scores)
        merits = estimates.merits[0]
        prices = estimates.prices[0]
        if model_index is None:
            utilities = np.nan_to_num(merits - self.cost_weight * prices)
            utilities[list(excluded)] = -np.inf
            model_index = int(utilities.argmax())
        return Evaluation(model_index, merits, prices, None if inputs is None else np.ravel(inputs.numbers))


class Deployment:
    """A stored router, prepared for serving.

    Attributes:
        stored: The router, with the goal and the unavailable models of the command line.
        reader: Reads its features from a request.
        retired: The indices of the models that get no request.
        length_prices: How its models' prices depend on a request's length.
        default_router: The router for a request that has no budget of its own.
    """

    def __init__(self, stored: StoredRouter, prompt_column: str | None) -> None:
        self.stored = stored
        self.reader = FeatureReader(stored.encoder, prompt_column)
        self.default_router = self._build_router(None)
        self.retired = frozenset(map(stored.models.index, stored.unavailable))
        self.length_prices = get_length_prices(stored)
        self._get_cached_router = lru_cache(MAX_CACHED_BUDGETS)(self._build_router)
        self._warm_up()

    def read_request(self, content: RequestContent, budget: float | None = None) -> RoutedRequest:
        """Return the row for `content`, with the router for `budget`, or with the default router if that is None."""
        try:
            router = self.default_router if budget is None else self._get_cached_router(budget)
        except BadInput as error:
            raise BadInput(f"{BUDGET_HEADER}: {error}") from None
        prompt = self.reader.get_prompt(content)
        columns = self.reader.read_columns(router, prompt, content.metadata)
        prompt_length = len(prompt) if self.reader.prompt_column else content.character_count
        return RoutedRequest(self, router, content, columns, prompt_length)

    def _warm_up(self) -> None:
        """Route an empty row, so that the first request does not wait for imports and for the networks to load."""
        metadata = {name: cell for name, (cell,) in make_placeholder_cells(self.stored.encoder.features).items()}
        with suppress(BadInput):
            columns = self.reader.read_columns(self.default_router, "", metadata)
            self.default_router.evaluate_row(columns, self.retired)

    def _build_router(self, budget: float | None) -> RequestRouter:
        router = RequestRouter(self.stored if budget is None else self.stored.with_goal(budget=budget))
        self.reader.validate_router(router)
        return router


@dataclass(frozen=True)
class RoutedRequest:
    """A request for the model "auto". It keeps its `deployment` even if the router is reloaded meanwhile.

    Attributes:
        prompt_length: The number of characters of `content` that correspond to a row of the table.
    """

    deployment: Deployment
    router: RequestRouter
    content: RequestContent
    columns: Columns
    prompt_length: int

    def evaluate_router(self, excluded: frozenset[int]) -> Evaluation:
        """Evaluate the router on this request, without the models whose indices are in `excluded`."""
        return self.router.evaluate_row(self.columns, excluded)

    def is_out_of_distribution(self, evaluation: Evaluation) -> bool:
        """Return whether the request is longer than every training row, or its `evaluation` is unlike theirs."""
        if self.content.character_count > self.deployment.length_prices.max_length:
            return True
        encoder = self.deployment.stored.encoder
        return evaluation.inputs is not None and is_out_of_distribution(encoder, self.columns, evaluation.inputs)
