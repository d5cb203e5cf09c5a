"""The paper's router: a ResNet-4 on the image's pixels."""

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


class ResNet4(RouterKind):
    name = "resnet4"
    lr, weight_decay = 1e-3, 1e-4  # The paper's.
    reads_images = True
    is_batched = False
    cores_per_gpu, smallest_wave = 270, 16

    def size(self, hidden: int) -> float:
        return 800.0

    def reads_predictor(self, setting: str, has_outputs: bool) -> bool:
        """Only the score setting compares the network's scores with the predictor's."""
        return setting == "score"

    def build(self, data: DeviceData, states: States, shape: PackShape, members: Sequence[Member]) -> Network:
        from trainers import pixels

        (member,) = members
        return pixels.PixelNetwork(states, member, len(data.folds), shape.seed, data.device)

    def restore(self, weights: Mapping[str, Array], models: int) -> ScoreFunction:
        from trainers import pixels

        return pixels.load_pixel_network(weights, models - 1)
