"""What routers' endings come to, in loss, accuracy and real prices. `trainers.transitions` defines an ending."""

import torch
from torch import Tensor

from trainers.measure import Measure
from trainers.states import States
from trainers.tensors import DeviceData, rows_of


class Tally:
    """Adds up the rows of several routers by their endings, pass by pass."""

    def __init__(self, data: DeviceData, states: States, routers: int) -> None:
        self._data, self._states, self._rows = data, states, 0
        # [routers, endings]: the rows' count, and their sums of loss and of being right.
        self._counts, self._loss, self._right = states.paid.new_zeros(3, routers, len(states.paid))
        # [routers, models]: what each model was paid. It is added up only if that differs by row.
        self._paid = states.paid.new_zeros(routers, states.paid.shape[1])

    def add(self, endings: Tensor, rows: Tensor) -> None:
        """`endings` is [routers, rows]."""
        data, columns = self._data, self._states.column[endings]
        self._rows += len(rows)
        self._counts.scatter_add_(1, endings, self._counts.new_ones(()).expand_as(endings))
        for total, values in ((self._loss, data.loss), (self._right, data.right)):
            total.scatter_add_(1, endings, rows_of(values, rows).T.double().gather(0, columns))
        if data.prices_vary:
            self._paid += (self._states.paid[endings] * rows_of(data.price, rows)).sum(1)

    def measures(self) -> list[Measure]:
        experts = self._states.paid[:, 1:]
        sums = [own.sum(1) for own in (self._loss, self._right, self._spent())]
        sums += [self._counts @ experts.amax(1), self._counts @ experts]
        means = zip(*((total / self._rows).tolist() for total in sums), strict=True)
        return [Measure(loss, accuracy, cost, ratio, tuple(ratios)) for loss, accuracy, cost, ratio, ratios in means]

    def paper_losses(self, error_weight: Tensor, beta: Tensor) -> list[float]:
        """Equation 1. `error_weight` is [routers, endings], and `beta` [routers, models]."""
        mean_price = self._data.mean_price
        calls = torch.where(mean_price > 0, self._spent() / mean_price, self._counts @ self._states.paid)
        return (((self._loss * error_weight).sum(1) + (calls * beta).sum(1)) / self._rows).tolist()

    def _spent(self) -> Tensor:
        return self._paid if self._data.prices_vary else self._counts @ self._states.paid * self._data.price[0]
