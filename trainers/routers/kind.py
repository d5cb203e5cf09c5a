"""What a kind of router tells the rest of the project about itself."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from trainers.arrays import Array
    from trainers.inference import ScoreFunction
    from trainers.members import Member, PackShape
    from trainers.schedule import Network
    from trainers.states import States
    from trainers.tensors import DeviceData


class RouterKind(ABC):
    """A kind's settings, and how to build and restore its networks.

    A space file is checked against the settings, and a bad one is to be refused at once. So a kind imports torch
    only inside `build`, and inside `restore` if NumPy cannot run its network.
    """

    name: ClassVar[str]
    # AdamW's defaults.
    lr: ClassVar[float]
    weight_decay: ClassVar[float]
    # Whether `space.hidden` sets its size.
    has_hidden_units: ClassVar[bool] = False
    # Whether it sees the image and nothing else. It then cannot see the answers that a chain needs.
    reads_images: ClassVar[bool] = False
    # Whether all of a pack's members are one network. Otherwise each has its own, and a GPU runs so many at once.
    is_batched: ClassVar[bool] = True
    streams: ClassVar[int] = 16
    # How many cores a busy GPU is worth to it.
    cores_per_gpu: ClassVar[float] = 50
    # A fault loses the waves in training, so a kind that is slow to train has smaller ones.
    smallest_wave: ClassVar[int] = 64

    @abstractmethod
    def size(self, hidden: int) -> float:
        """How many times as much work a step is for it as for an MLP of 64 hidden units."""

    def reads_predictor(self, setting: str, has_outputs: bool) -> bool:
        """Whether the router needs the predictor's outputs, and so pays for it on every row."""
        return has_outputs

    @abstractmethod
    def build(self, data: DeviceData, states: States, shape: PackShape, members: Sequence[Member]) -> Network:
        """An untrained network that holds all `members`."""

    @abstractmethod
    def restore(self, weights: Mapping[str, Array], models: int) -> ScoreFunction:
        """Return the score function for one member's exported `weights`, which choose among `models` models."""
