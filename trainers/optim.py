"""Optimisers whose steps read nothing from the host: one for any network, and one for many dense ones at once."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

MOMENTUM, SQUARE_MOMENTUM, EPSILON = 0.9, 0.99, 1e-8
# Of the quantities in `_lay_out`, those that a step changes for good.
_CHANGING = [0, 3, 4]


class PacedAdam:
    """torch's fused Adam, or with `decoupled` weight decay its AdamW, at a rate that lies on the device."""

    def __init__(self, parameters: Sequence[Tensor], lr: float, weight_decay: float, decoupled: bool) -> None:
        device, kind = parameters[0].device, torch.optim.AdamW if decoupled else torch.optim.Adam
        self._parameters, self._lr, self._rate = parameters, lr, torch.tensor(lr, device=device)
        self._adam = kind(
            parameters, self._rate, weight_decay=weight_decay, fused=True, capturable=device.type == "cuda"
        )
        for own in parameters:  # Adam would make these at its first step, too late to load into.
            means = {"exp_avg": torch.zeros_like(own), "exp_avg_sq": torch.zeros_like(own)}
            self._adam.state[own] = {"step": torch.zeros((), device=device), **means}

    def state(self) -> list[dict[str, Tensor]]:
        """Each parameter's running means and count of steps. Writing into them sets them."""
        return [self._adam.state[own] for own in self._parameters]

    def step(self, outputs: Tensor, gradient: Tensor | None, pace: Tensor) -> None:
        """`outputs` is a loss, or else `gradient` is that of the loss by them."""
        self._adam.zero_grad()  # First, since a step that could not be recorded may have left some behind.
        outputs.backward(gradient)
        self._rate.copy_(self._lr * pace)
        self._adam.step()


class BatchedAdamW:
    """Owns the weights of a pack. Each tensor has the members along its first axis.

    torch's own AdamW takes one rate for a whole tensor. Here each quantity of all layers lies in one flat vector, so
    a step is a handful of operations however many members there are.
    """

    # By layer. Write the loss's gradient into `gradients`, then call `step`.
    weights: dict[str, Tensor]
    gradients: dict[str, Tensor]

    def __init__(self, start: Mapping[str, Tensor], rates: Mapping[str, Tensor], decays: Mapping[str, Tensor]) -> None:
        """`rates` and `decays` are shaped like `start`. A weight whose rate is 0 never moves."""
        some = next(iter(start.values()))
        self._momenta, self._epsilon = some.new_tensor([MOMENTUM, SQUARE_MOMENTUM]), some.new_tensor(EPSILON**2)
        # For each running mean, the total weight of the steps so far.
        self._seen = some.new_zeros(2)
        self._one = some.new_ones(2)
        self._lay_out(
            {
                name: torch.stack([value, rates[name], rates[name] * decays[name], *value.new_zeros(3, *value.shape)])
                for name, value in start.items()
            }
        )

    def state(self) -> dict[str, Tensor]:
        """The weights and their running means, with the members along the first axis."""
        state = {name: stack[_CHANGING].transpose(0, 1) for name, stack in self._stacks.items()}
        return state | {"seen": self._seen.expand(len(next(iter(state.values()))), -1)}

    def load(self, state: Mapping[str, Tensor]) -> None:
        """Carries on from what `state` gave."""
        self._seen.copy_(state["seen"][0])
        for name, stack in self._stacks.items():
            stack[_CHANGING] = state[name].transpose(0, 1)

    def step(self, pace: Tensor) -> None:
        """`pace` is a scalar on the device that scales every learning rate. `gradients` is used up.

        Each step moves the running means by its share of all steps' weight, which is Adam's correction of their bias.
        """
        mean_share, square_share = torch.addcmul(self._one, self._seen, self._momenta, out=self._seen).reciprocal()
        gradient = self._gradient
        self._mean.lerp_(gradient, mean_share)
        self._square.lerp_(torch.addcmul(self._epsilon, gradient, gradient, out=gradient), square_share)
        update = torch.rsqrt(self._square, out=gradient).mul_(self._mean).mul_(self._rate)
        self._value.addcmul_(update.addcmul_(self._value, self._decay), pace, value=-1)

    def _lay_out(self, stacks: Mapping[str, Tensor]) -> None:
        flat = torch.cat([stack.flatten(1) for stack in stacks.values()], 1)
        self._value, self._rate, self._decay, self._mean, self._square, self._gradient = flat
        parts = flat.split([stack[0].numel() for stack in stacks.values()], 1)
        self._stacks = {name: part.view(stacks[name].shape) for name, part in zip(stacks, parts, strict=True)}
        self.weights = {name: stack[0] for name, stack in self._stacks.items()}
        self.gradients = {name: stack[-1] for name, stack in self._stacks.items()}
