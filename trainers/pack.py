"""Stage two: many routers trained at once, each as if alone."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from losses.surrogates import exponent
from losses.two_stage import Surrogate, action_weights, two_stage_gradient, two_stage_loss
from trainers.arrays import Array
from trainers.data import HeldOut
from trainers.dense import Weights
from trainers.measure import Measure
from trainers.members import Member, PackShape, Progress
from trainers.routers import ROUTER_KINDS
from trainers.schedule import Schedule, Training, train_epoch
from trainers.states import States
from trainers.tally import Tally
from trainers.tensors import DeviceData, rows_of

# Until its last epoch, a router is measured on at most so many rows.
ROWS_FOR_PRUNING = 50_000


class Measured(NamedTuple):
    measure: Measure
    # Equation 1 at the member's own beta and error weights.
    paper_loss: float


class Pack:
    """Routers of one shape in training. With `progress`, each member carries on from where it was in another pack.

    Dense routers all share one network. Other kinds have one each, and their steps take turns.
    """

    def __init__(
        self, data: DeviceData, shape: PackShape, members: Sequence[Member], progress: Sequence[Progress] = ()
    ) -> None:
        self._epochs, self.epoch = shape.epochs, progress[0].epoch if progress else 0
        states, size = States(shape.calls, data.device), len(members) if ROUTER_KINDS[shape.router].is_batched else 1
        self._groups = [
            _Group(data, states, shape, members[at : at + size], progress[at : at + size])
            for at in range(0, len(members), size)
        ]
        # These refer to the groups. If a group referred to its own, that cycle would hold on to a GPU's memory.
        schedule, folds = Schedule(shape.epochs, shape.batch_size, shape.seed), [fold.train for fold in data.folds]
        self.trainings = [Training(schedule, folds, group.learn, data.numbers.dtype) for group in self._groups]

    def train_to(self, epoch: int) -> None:
        while self.epoch < epoch:
            train_epoch(self.trainings, self.epoch)
            self.epoch += 1

    def measure(self, part: HeldOut) -> list[Measured]:
        most_rows = ROWS_FOR_PRUNING if self.epoch < self._epochs else None
        return [measured for group in self._groups for measured in group.measure(part, most_rows)]

    def weights(self) -> list[dict[str, Array]]:
        """Each member's, with its folds along the first axis."""
        return [own for group in self._groups for own in group.by_member(group.network.weights())]

    def progress(self) -> list[Progress]:
        return [Progress(self.epoch, own) for group in self._groups for own in group.by_member(group.network.state())]


def diverged(arrays: Mapping[str, Array]) -> bool:
    """Whether one member's weights or state are no longer finite."""
    return not all(np.isfinite(array).all() for array in arrays.values())


class _Group:
    """The members that share one network."""

    def __init__(
        self,
        data: DeviceData,
        states: States,
        shape: PackShape,
        members: Sequence[Member],
        progress: Sequence[Progress],
    ) -> None:
        self._data, self._states, self._members = data, states, len(members)
        self.network = ROUTER_KINDS[shape.router].build(data, states, shape, members)
        if progress:
            stacked = {name: np.stack([own.state[name] for own in progress], 1) for name in progress[0].state}
            self.network.load(
                {name: torch.from_numpy(array).flatten(0, 1).to(data.device) for name, array in stacked.items()}
            )
        routers, vector = list(members) * len(data.folds), data.numbers.new_tensor
        # [members, models], and [members, endings].
        self._beta = vector([member.beta for member in members])
        self._error_weight = vector([member.error_weight for member in members])[:, states.answering]
        # Training goes by costs in units of a typical error.
        self._fees = self._beta[:, states.models, None] / data.host.yardstick.unit
        self._error_scale = self._error_weight[..., None] / data.host.yardstick.unit
        self._open = states.open_to(vector([member.usable for member in routers]).bool())
        exponents = [exponent(m.surrogate, m.gce_alpha) if isinstance(m.surrogate, str) else 0 for m in routers]
        self._exponents = vector(exponents).view(-1, 1, 1, 1)
        self._own_surrogates: dict[Surrogate, Tensor] = {
            own: vector([at for at, member in enumerate(routers) if member.surrogate is own]).long()
            for own in {member.surrogate for member in members if not isinstance(member.surrogate, str)}
        }

    def measure(self, part: HeldOut, most_rows: int | None) -> list[Measured]:
        data, states = self._data, self._states
        tally = Tally(data, states, self._members)
        # Few enough rows that the hidden units stay in a CPU's cache.
        size = max(128, (2**14 if data.device.type == "cpu" else 2**20) // (len(self._open) * len(states)))
        for rows, scores in data.scored(part, self.network.scores, size, most_rows):
            tally.add(states.path(states.best(scores, self._open[: self._members]))[-1], rows)
        return list(map(Measured, tally.measures(), tally.paper_losses(self._error_weight, self._beta)))

    def by_member(self, tensors: Weights) -> list[dict[str, Array]]:
        arrays = {name: value.detach().cpu().numpy() for name, value in tensors.items()}
        return [
            {name: array[at :: self._members].copy() for name, array in arrays.items()} for at in range(self._members)
        ]

    def learn(self, rows: Tensor, pace: Tensor) -> None:
        scores = self.network.begin_step(self._data.training_inputs(rows))
        weights = self._action_weights(scores, rows)
        gradient = two_stage_gradient(scores, weights, self._exponents)
        for surrogate, positions in self._own_surrogates.items():
            theirs = scores.index_select(0, positions).requires_grad_()
            loss = two_stage_loss(theirs, weights.index_select(0, positions), surrogate).sum()
            gradient.index_copy_(0, positions, torch.autograd.grad(loss, theirs)[0])
        self.network.end_step(gradient, pace)

    def _action_weights(self, scores: Tensor, rows: Tensor) -> Tensor:
        def by_router(weights: Tensor, by_row: Tensor, columns: Tensor) -> Tensor:
            return (weights * by_row.mT.index_select(1, columns).to(weights.dtype).unsqueeze(1)).flatten(0, 1)

        data, states = self._data, self._states
        errors = by_router(self._error_scale, rows_of(data.training_loss, rows), states.column).view(scores.shape)
        if data.prices_vary:
            fees = by_router(self._fees, data.relative_prices(rows), states.models)
        else:
            fees = self._fees.repeat(len(rows), 1, 1)
        choices = states.best(scores, self._open) if states.depth else None
        return action_weights(states.costs_to_go(errors, fees, choices), self._open)
