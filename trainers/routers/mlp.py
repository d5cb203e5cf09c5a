"""The default router: one layer of hidden units on the encoded features."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from trainers.routers.kind import RouterKind

if TYPE_CHECKING:
    from trainers.arrays import Array
    from trainers.inference import ScoreFunction
    from trainers.members import Member, PackShape
    from trainers.schedule import Network
    from trainers.states import States
    from trainers.tensors import DeviceData


class Mlp(RouterKind):
    name = "mlp"
    lr, weight_decay = 5e-3, 0.1
    has_hidden_units = True

    def size(self, hidden: int) -> float:
        return (hidden + 32) / (64 + 32)  # The loss is about as much work as 32 units.

    def build(self, data: DeviceData, states: States, shape: PackShape, members: Sequence[Member]) -> Network:
        from trainers import dense

        return dense.two_stage_network(data, states, shape, members)

    def restore(self, weights: Mapping[str, Array], models: int) -> ScoreFunction:
        from trainers.inference import load_dense_network

        return load_dense_network(weights)
