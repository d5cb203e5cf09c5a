"""The rows as tensors on a device."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from trainers.data import HeldOut, RouterData
from trainers.device import shared

ROWS_PER_PASS = 2048


class Inputs(NamedTuple):
    """What routers may look at. Each fold has rows of its own, or else one set of rows serves all."""

    numbers: Tensor  # [folds or 1, rows, inputs]
    images: Tensor | None = None  # [folds or 1, rows, height, width, channels]

    @property
    def rows(self) -> int:
        return self.numbers.shape[1]

    def part(self, rows: slice) -> "Inputs":
        return Inputs(self.numbers[:, rows], None if self.images is None else self.images[:, rows])


class DeviceFold(NamedTuple):
    train: Tensor
    held_out: Tensor


def rows_of(values: Tensor, rows: Tensor) -> Tensor:
    """`values[rows]`, for indices of any shape."""
    return values.index_select(0, rows.flatten()).unflatten(0, rows.shape)


def passes(rows: int, size: int = ROWS_PER_PASS) -> Iterator[slice]:
    """Cuts so many rows into runs of `size`."""
    return (slice(start, min(start + size, rows)) for start in range(0, rows, size))


class DeviceData:
    """`RouterData` as tensors. A worker makes one and trains all its packs on it."""

    def __init__(self, data: RouterData, device: torch.device | str = "cpu") -> None:
        self.host, self.device = data, torch.device(device)
        self.numbers = shared(data.inputs, device)
        self._images = None if data.images is None else shared(data.images, device)
        self._fold_numbers = None if data.fold_inputs is None else shared(data.fold_inputs.values, device)
        outcomes = data.outcomes
        self.loss, self.right, self.price = (shared(a, device) for a in (outcomes.loss, outcomes.right, outcomes.price))
        self.training_loss = self.loss if data.smoothed_loss is None else shared(data.smoothed_loss, device)
        self.folds = [DeviceFold(shared(f.train, device), shared(f.held_out, device)) for f in data.splits.folds]
        # How many rows each fold trains on in an epoch.
        self.training_rows = min(len(fold.train) for fold in self.folds)
        self.experts = data.models - 1
        self.mean_price = self.price[shared(data.splits.train, device)].mean(0)
        self.prices_vary = bool((self.price != self.price[0]).any())

    def rows(self, part: HeldOut) -> Tensor:
        return shared(self.host.splits.rows(part), self.device)

    def inputs(self, rows: Tensor) -> Inputs:
        """Those of `rows` [folds or 1, rows], as a router that has not trained on them gets them."""
        return Inputs(rows_of(self.numbers, rows), None if self._images is None else rows_of(self._images, rows))

    def training_inputs(self, rows: Tensor) -> Inputs:
        """Those of each fold's own `rows` [folds, rows], which hold nothing of the rows that it holds out."""
        inputs, own = self.inputs(rows), self._fold_numbers
        if own is not None and self.host.fold_inputs:
            first = self.host.fold_inputs.first
            inputs.numbers[..., first : first + own.shape[2]] = own.gather(
                1, rows[..., None].expand(-1, -1, own.shape[2])
            )
        return inputs

    def scored(
        self, part: HeldOut, scores: Callable[[Inputs], Tensor], size: int, most_rows: int | None = None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yields some of the rows of `part` at a time, with their scores [members, states, actions, rows].

        A validation row is scored by the fold that holds it out. A test row is scored by all folds' mean, which is
        the router that ships. With `most_rows`, only about so many are taken, evenly spread.
        """
        every = -(-len(self.host.splits.rows(part)) // most_rows) if most_rows else 1
        if part == "test":
            for rows in self.rows(part)[::every].split(size):
                yield rows, scores(self.inputs(rows[None])).unflatten(0, (len(self.folds), -1)).mean(0)
            return
        held_out = [fold.held_out[::every] for fold in self.folds]
        padded = pad_sequence(held_out, batch_first=True)
        for span in passes(padded.shape[1], size):
            by_fold = scores(self.inputs(padded[:, span])).unflatten(0, (len(self.folds), -1))
            for own_rows, own in zip(held_out, by_fold, strict=True):
                if len(rows := own_rows[span]):
                    yield rows, own[..., : len(rows)]

    def relative_prices(self, rows: Tensor) -> Tensor:
        """What scales beta on each row: its price over the model's mean price."""
        return torch.where(self.mean_price > 0, rows_of(self.price, rows) / self.mean_price, 1)
