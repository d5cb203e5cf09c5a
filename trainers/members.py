"""What to train in a pack. Free of torch, so that a driver can plan without importing it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from trainers.arrays import Array
from trainers.calls import Calls


@dataclass(frozen=True)
class PackShape:
    """What the members of a pack have in common."""

    router: str
    hidden: int  # 0 for a kind of router that has no hidden units.
    batch_size: int
    epochs: int
    seed: int
    calls: Calls


@dataclass(frozen=True)
class Member:
    """One router. Each sequence has an entry per model, the predictor first."""

    setting: str
    surrogate: str | Callable[[Any], Any]
    gce_alpha: float
    beta: Sequence[float]
    error_weight: Sequence[float]
    usable: Sequence[bool]
    lr: float
    weight_decay: float


@dataclass(frozen=True)
class Progress:
    """How far one member has come, so that it can carry on in another pack."""

    epoch: int
    # Its weights and its optimiser's running means, each with its folds along the first axis.
    state: Mapping[str, Array]
