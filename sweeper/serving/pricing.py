"""The price of a call: estimated before it is made, and computed from the upstream's `usage` afterwards."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from sweeper.serving.deployment import RoutedRequest
from sweeper.serving.settings import TokenRates
from trainers.arrays import Array

CHARACTERS_PER_TOKEN = 4
# The running means follow about this many of the latest calls.
SMOOTHING_WINDOW = 100


class TokenUsage(NamedTuple):
    input_tokens: float
    output_tokens: float


class PriceEstimate(NamedTuple):
    """One request's estimated price with each model.

    Attributes:
        totals: [models], the price of the whole call.
        character_rates: [models], the price of one more character of input.
        character_count: The size of the input, including earlier turns that the upstream stores.
        choice_count: The number of answers that are generated.
    """

    totals: Array
    character_rates: Array
    character_count: int
    choice_count: int


class _UsageAverage:
    """Exponentially weighted sums over the calls whose usage was reported."""

    def __init__(self) -> None:
        self.choice_count = 0.0
        self.character_count = 0.0
        self.input_tokens = 0.0
        self.output_tokens = 0.0

    def add_call(self, estimate: PriceEstimate, usage: TokenUsage) -> None:
        decay = 1 - 1 / SMOOTHING_WINDOW
        self.choice_count = decay * self.choice_count + estimate.choice_count
        self.character_count = decay * self.character_count + estimate.character_count
        self.input_tokens = decay * self.input_tokens + usage.input_tokens
        self.output_tokens = decay * self.output_tokens + usage.output_tokens

    @property
    def tokens_per_character(self) -> float:
        return self.input_tokens / self.character_count if self.character_count else 1 / CHARACTERS_PER_TOKEN


class PriceModel:
    """Prices calls by `token_rates` for the models that have them, and by the router's estimates for the others."""

    def __init__(self, token_rates: Mapping[str, TokenRates]) -> None:
        self._token_rates = token_rates
        # All models share one average, so that a model which gets no traffic is still priced for today's requests.
        self._usage = _UsageAverage()

    def estimate_prices(self, request: RoutedRequest, table_prices: Array, character_count: int) -> PriceEstimate:
        """Estimate the price of `request` with each model.

        Args:
            request: The request.
            table_prices: [models], the router's estimates for the prompt alone.
            character_count: The size of the whole input.
        """
        length_prices = request.deployment.length_prices
        character_rates = np.array(length_prices.character_rates)
        totals = np.maximum(table_prices, length_prices.compute_lower_bounds(np.array(request.prompt_length)))
        choice_count = request.content.choice_count
        # The input is billed once, and the output once per choice. A constant price per call has no character rate.
        output_prices = np.where(character_rates > 0, np.fmax(0, totals - character_rates * request.prompt_length), 0)
        totals += (choice_count - 1) * output_prices + character_rates * max(0, character_count - request.prompt_length)
        for index, model in enumerate(request.deployment.stored.models):
            if rates := self._token_rates.get(model):
                character_rates[index] = rates.input * self._usage.tokens_per_character
                if self._usage.choice_count:
                    output_price = rates.output * self._usage.output_tokens / self._usage.choice_count
                else:
                    output_price = np.fmax(0, table_prices[index] - character_rates[index] * request.prompt_length)
                totals[index] = character_rates[index] * character_count + choice_count * output_price
        return PriceEstimate(totals, character_rates, character_count, choice_count)

    def compute_price(
        self, model: str, estimate: PriceEstimate, usage: TokenUsage | None, output_length: int
    ) -> float | None:
        """Return the price of a finished call by its tokens, or None if the estimate must stand.

        Args:
            model: The table's name of the model that was called.
            estimate: What `estimate_prices` returned for the call.
            usage: What the upstream reported, if it did.
            output_length: The number of characters that were generated, as far as they were received.
        """
        if (rates := self._token_rates.get(model)) is None:
            return None
        if usage:
            self._usage.add_call(estimate, usage)
        elif output_length:
            input_tokens = estimate.character_count * self._usage.tokens_per_character
            usage = TokenUsage(input_tokens, output_length / CHARACTERS_PER_TOKEN)
        else:
            return None
        return rates.input * usage.input_tokens + rates.output * usage.output_tokens
