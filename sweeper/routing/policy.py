"""The ways to route. A policy gives each action a score on each row, and the row takes the best."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from trainers.arrays import Array
from trainers.calls import Calls
from trainers.data import CONFIDENCE_RANK
from trainers.inference import NetworkInputs, ScoreFunction, concatenate_networks, load_dense_network
from trainers.measure import Yardstick
from trainers.routers import ROUTER_KINDS

# Begins the names of the weights of a network that estimates prices.
PRICE = "price."
# The largest logarithm of an estimated loss, in typical errors, as in training.
MAX_LOG_LOSS = 8
# Keeps an exponential finite in float64.
MAX_EXPONENT = 600


@dataclass(frozen=True, kw_only=True)
class Policy(ABC):
    """A rule that scores each action on each row.

    Its fields are stored as JSON. Scores are float64 [states, actions, rows], as `trainers.transitions` numbers them.
    """

    usable: tuple[bool, ...]  # By model.
    # As in `Calls`.
    reads_predictor: bool = False
    max_calls: int = 1
    combines: bool = False
    shortlist: tuple[int, ...] | None = None
    # Added to the score of asking any expert.
    offset: float = 0.0
    # To keep experts within their workloads: by model, what is taken off its score, and how far scores are jittered.
    surcharges: tuple[float, ...] = ()
    jitter: float = 0.0

    @property
    def calls(self) -> Calls:
        return Calls(len(self.usable) - 1, self.max_calls, self.reads_predictor, self.combines, self.shortlist)

    @property
    def network(self) -> str | None:
        """The name under which its weights are stored, if it has any."""
        return None

    @property
    def source(self) -> tuple[type, str | None]:
        """Equal for policies that share their raw scores."""
        return type(self), self.network

    @property
    def is_blind(self) -> bool:
        """Whether it chooses without looking at what the row is like."""
        return False

    @property
    def reads_images(self) -> bool:
        return False

    @property
    def reads_numbers(self) -> bool:
        """Whether it needs the encoder's inputs."""
        return True

    @abstractmethod
    def scorer(self, weights: Mapping[str, Array]) -> ScoreFunction:
        """Return the function that computes its raw scores for each fold, given the `weights` of its network."""

    def adjusted(self, raw: Array) -> Array:
        """Its own scores, from the raw ones."""
        return raw

    def without(self, models: Iterable[int]) -> Self:
        gone = set(models)
        return replace(self, usable=tuple(usable and model not in gone for model, usable in enumerate(self.usable)))


@dataclass(frozen=True, kw_only=True)
class _Blind(Policy):
    @property
    def is_blind(self) -> bool:
        return True

    @property
    def reads_numbers(self) -> bool:
        return self.combines

    def scorer(self, weights: Mapping[str, Array]) -> ScoreFunction:
        return lambda inputs: np.zeros((1, 1, len(self.usable), inputs.row_count))


@dataclass(frozen=True, kw_only=True)
class Spread(_Blind):
    """Every row scores the models alike, so that the jitter and the surcharges spread the rows at random."""

    merits: tuple[float, ...]

    def adjusted(self, raw: Array) -> Array:
        return raw + np.array(self.merits)[:, None]


@dataclass(frozen=True, kw_only=True)
class SingleModel(_Blind):
    """Its one usable model is asked on every row."""

    @classmethod
    def of(cls, model: int, models: int, combines: bool = False) -> Self:
        return cls(usable=tuple(other == model for other in range(models)), reads_predictor=combines, combines=combines)

    @property
    def model(self) -> int:
        return self.usable.index(True)


@dataclass(frozen=True, kw_only=True)
class ConfidenceThreshold(Policy):
    """Every expert's score is the predictor's lack of confidence."""

    def scorer(self, weights: Mapping[str, Array]) -> ScoreFunction:
        def compute_scores(inputs: NetworkInputs) -> Array:
            scores = np.zeros((1, 1, len(self.usable), inputs.row_count))
            scores[:, :, 1:] = -inputs.numbers[:, CONFIDENCE_RANK]
            return scores

        return compute_scores


@dataclass(frozen=True, kw_only=True)
class NetworkPolicy(Policy):
    """The scores are those of a dense network that a family fitted, and stored under `name`."""

    name: str

    @property
    def network(self) -> str:
        return self.name

    def scorer(self, weights: Mapping[str, Array]) -> ScoreFunction:
        return load_dense_network(weights)


@dataclass(frozen=True, kw_only=True)
class CorrectnessEstimate(NetworkPolicy):
    """A model's score is its estimated *merit*, less a penalty for its price.

    The merit is one less the expected loss, which is the chance of being right unless errors differ in cost.

    Where prices differ by row, a second network estimates each row's, and the penalty follows that.
    """

    name: str = "correctness"
    # By model: its mean price over the error price.
    penalties: tuple[float, ...]
    # If errors differ in cost, the network gives the logarithm of the loss in this unit. Otherwise it gives a logit.
    loss_unit: float | None = None

    @classmethod
    def of(cls, models: int, combines: bool, reads_predictor: bool, yardstick: Yardstick) -> Self:
        """The one that takes the best model at any price."""
        return cls(
            usable=(True,) * models,
            reads_predictor=reads_predictor,
            combines=combines,
            name="combined correctness" if combines else "correctness",
            penalties=(0.0,) * models,
            loss_unit=yardstick.unit if yardstick.has_error_cost else None,
        )

    def scorer(self, weights: Mapping[str, Array]) -> ScoreFunction:
        prices = {name.removeprefix(PRICE): value for name, value in weights.items() if name.startswith(PRICE)}
        return load_dense_network(concatenate_networks(weights, prices) if prices else weights)

    def estimates(self, raw: Array) -> tuple[Array, Array]:
        """Return each model's merit and its price over its mean price, [..., models, rows] each, from `raw` scores."""
        logits = raw[..., : len(self.usable), :]
        log_prices = raw[..., len(self.usable) :, :]
        if self.loss_unit is None:
            merits = 1 / (1 + np.exp(np.minimum(-logits, MAX_EXPONENT)))
        else:
            merits = 1 - self.loss_unit * np.exp(np.minimum(logits, MAX_LOG_LOSS))
        return merits, np.exp(np.minimum(log_prices, MAX_EXPONENT)) if log_prices.size else np.ones_like(logits)

    def adjusted(self, raw: Array) -> Array:
        merit, relative_price = self.estimates(raw)
        return merit - relative_price * np.array(self.penalties)[:, None]


@dataclass(frozen=True, kw_only=True)
class TrialRouter(Policy):
    """A router that a trial trained with the two-stage losses."""

    trial: int
    kind: str  # Among `ROUTER_KINDS`.

    @property
    def network(self) -> str:
        return f"trial {self.trial}"

    @property
    def reads_images(self) -> bool:
        return ROUTER_KINDS[self.kind].reads_images

    @property
    def reads_numbers(self) -> bool:
        return self.reads_predictor or not self.reads_images

    def scorer(self, weights: Mapping[str, Array]) -> ScoreFunction:
        return ROUTER_KINDS[self.kind].restore(weights, len(self.usable))


# A stored router names each of its policies' classes.
POLICY_TYPES = (SingleModel, Spread, ConfidenceThreshold, NetworkPolicy, CorrectnessEstimate, TrialRouter)
