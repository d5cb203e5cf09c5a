"""Stage one: train an image classifier with the logistic loss, and read its outputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from trainers.device import mixed_precision
from trainers.optim import PacedAdam
from trainers.schedule import Schedule, Training

PIXELS_PER_PASS = 256 * 32 * 32


@dataclass(frozen=True)
class Scaling:
    """Turns stored images into a network's input. Stored pixel routers rely on the defaults."""

    mean: Sequence[float] = (0.5, 0.5, 0.5)
    std: Sequence[float] = (0.25, 0.25, 0.25)

    def __call__(self, images: Tensor) -> Tensor:
        """uint8 [rows, height, width, 1 or 3] to float [rows, 3, height, width], channels last."""
        shift, factor = _affine(tuple(self.mean), tuple(self.std), images.device)
        return torch.addcmul(shift, images.float(), factor).permute(0, 3, 1, 2)


@cache
def _affine(means: tuple[float, ...], deviations: tuple[float, ...], device: torch.device) -> tuple[Tensor, Tensor]:
    """Made once, since copying to a GPU would make every step wait for the one before."""
    mean, std = torch.tensor([means, deviations], device=device)
    return -mean / std, 1 / (255 * std)


@dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int
    optimizer: Literal["adam", "adamw"]
    schedule: Literal["constant", "one-cycle"]
    lr: float
    weight_decay: float
    seed: int


def channels_last(network: nn.Module, device: torch.device) -> nn.Module:
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def one_cycle(progress: Tensor) -> Tensor:
    """Rises from a 25th of the full rate over the first 30 % of the steps, and then falls to 0, along cosines."""
    rising = 0.04 + 0.96 * (1 - torch.cos(math.pi * progress / 0.3)) / 2
    return torch.where(progress < 0.3, rising, (1 + torch.cos(math.pi * (progress - 0.3) / 0.7)) / 2)


class Classifying:
    """The training of one network on `rows` of `images`, on their device."""

    def __init__(
        self, network: nn.Module, images: Tensor, labels: Tensor, rows: Tensor, recipe: Recipe, scaling: Scaling
    ) -> None:
        parameters = list(channels_last(network, images.device).train().parameters())
        optimizer = PacedAdam(parameters, recipe.lr, recipe.weight_decay, decoupled=recipe.optimizer == "adamw")
        total = self._total = torch.zeros((), device=images.device)

        def learn(batch: Tensor, pace: Tensor) -> None:
            with mixed_precision(images.device):
                logits = network(scaling(images.index_select(0, batch[0])))
                loss = nn.functional.cross_entropy(logits, labels.index_select(0, batch[0]))
            optimizer.step(loss, None, pace)
            total.add_(loss.detach())

        pace = one_cycle if recipe.schedule == "one-cycle" else torch.ones_like
        schedule = Schedule(recipe.epochs, recipe.batch_size, recipe.seed, pace)
        self.training = Training(schedule, [rows.to(images.device)], learn, torch.float32)

    def has_diverged(self) -> bool:
        return not self._total.isfinite()


@torch.no_grad()
def outputs(network: nn.Module, images: Tensor, scaling: Scaling) -> tuple[Tensor, Tensor | None]:
    """Logits and, where the network has a linear layer, what the last one was given."""
    channels_last(network, images.device).eval()
    embeddings: list[Tensor] = []
    heads = [module for module in network.modules() if isinstance(module, nn.Linear)][-1:]
    hooks = [head.register_forward_pre_hook(lambda _, given: embeddings.append(given[0])) for head in heads]
    passes = images.split(max(1, PIXELS_PER_PASS // (images.shape[1] * images.shape[2])))
    logits = torch.cat([network(scaling(batch)) for batch in passes])
    for hook in hooks:
        hook.remove()
    return logits, torch.cat(embeddings).flatten(1) if len(embeddings) == len(passes) else None


@torch.no_grad()
def multiply_adds(network: nn.Module, image: Tensor, scaling: Scaling) -> int:
    """What the convolutions and matrix products of one forward pass on one image take."""
    with FlopCounterMode(display=False) as counter:
        network.eval()(scaling(image[None]))
    return counter.get_total_flops() // 2
