"""A pack of linear or MLP routers as one batched network.

Every weight has the leading axes [routers, states]. The routers are the members of the first fold, then those of the
second, and so on.

    scores = direct @ x[:width] + output @ relu(hidden @ x)

An MLP's direct path carries only the bias and the predictor's top score; a linear router has no hidden units.
The backward pass is written out because autograd would take longer than the arithmetic.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from trainers.calls import Calls
from trainers.data import CONSTANT, TOP_SCORE
from trainers.device import padded_product, rounded_for_products
from trainers.members import Member, PackShape
from trainers.optim import BatchedAdamW
from trainers.states import CLOSED, States
from trainers.tensors import DeviceData, Inputs

type Weights = Mapping[str, Tensor]

# From this many inputs or rows in a batch on, training on rounded inputs saves more time than the rounding takes.
WIDE, LONG = 32, 512


def forward(weights: Weights, inputs: Tensor, rounded: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Scores [routers, states, actions, rows] for `inputs` [folds or 1, rows, inputs], and the hidden units.

    Given the inputs `rounded` to fewer digits, the hidden units work with those.
    """
    hidden, output, direct = weights["hidden"], weights["output"], weights["direct"]
    routers, states, actions = output.shape[:3]
    folds, rows = inputs.shape[:2]

    def layer(weight: Tensor, seen: Tensor) -> Tensor:
        by_fold = weight.to(seen.dtype).reshape(folds, routers * states * weight.shape[2] // folds, weight.shape[3])
        return torch.bmm(by_fold, seen[..., : weight.shape[-1]].mT).view(routers * states, weight.shape[2], rows)

    active = layer(hidden, inputs if rounded is None else rounded).relu_()
    scores = layer(direct, inputs).add_(torch.bmm(output.flatten(0, 1).to(active.dtype), active))
    return scores.view(routers, states, actions, rows), active


def visible_inputs(data: DeviceData, calls: Calls) -> Tensor:
    """[states, inputs]: what is known in each state, up to the last input that any of them knows."""
    visible = torch.tensor([[needed <= asked for needed in data.host.needs] for asked in calls.states])
    return visible[:, : int(visible.any(0).nonzero().max()) + 1].to(data.device)


def two_stage_network(data: DeviceData, states: States, shape: PackShape, members: Sequence[Member]) -> "DenseNetwork":
    """An untrained router for each of `members`."""
    vector, folds = data.numbers.new_tensor, len(data.folds)
    routers = list(members) * folds
    closed = ~states.open_to(vector([member.usable for member in routers]).bool()).squeeze(-1)
    learned = ~closed
    learned[..., 0] = False  # Scores are held relative to the predictor's, which is therefore not learned.
    visible = visible_inputs(data, states.calls)
    direct = closed.new_ones(len(routers), max(CONSTANT, TOP_SCORE) + 1 if shape.hidden else visible.shape[1])
    if shape.hidden:
        direct[:, TOP_SCORE] = closed.new_tensor([member.setting == "score" for member in routers])
    lr, weight_decay = vector([member.lr for member in routers]), vector([member.weight_decay for member in routers])
    return DenseNetwork(visible, learned, closed * CLOSED, direct, shape.hidden, lr, weight_decay, folds, shape.seed)


class DenseNetwork:
    def __init__(
        self,
        visible: Tensor,
        learned: Tensor,
        bias: Tensor,
        direct: Tensor,
        units: int,
        lr: Tensor,
        weight_decay: Tensor,
        folds: int,
        seed: int,
    ) -> None:
        """
        visible: [states, inputs], the inputs that each state's router sees.
        learned: [routers, states, actions]. Any other action's score stays at its `bias`, where all start.
        direct: [routers, first inputs], those that have a direct path to the scores.
        lr, weight_decay: [routers].
        """
        routers, states, actions = learned.shape
        features = visible.shape[1]
        sees, learns = visible[None, :, None, :], learned.unsqueeze(-1)
        free = {
            "hidden": sees.expand(routers, states, units, features),
            "output": learns.expand(routers, states, actions, units),
            "direct": learns & direct[:, None, None, :] & sees[..., : direct.shape[1]],
        }
        # Every member of a fold starts from the same draw, so that none depends on the company it keeps.
        draw = torch.randn(folds, states, units, features, generator=torch.Generator().manual_seed(seed)).to(lr)
        start = {name: torch.zeros_like(mask, dtype=lr.dtype) for name, mask in free.items()}
        start["hidden"] = draw.repeat_interleave(routers // folds, 0) * sees / sees.sum(-1, keepdim=True).to(lr).sqrt()
        start["direct"][..., CONSTANT] = bias
        rates = {name: mask * lr.view(-1, 1, 1, 1) for name, mask in free.items()}
        decays = {name: mask * weight_decay.view(-1, 1, 1, 1) for name, mask in free.items()}
        decays["direct"][..., CONSTANT] = 0
        self._optimizer = BatchedAdamW(start, rates, decays)

    def state(self) -> Weights:
        return self._optimizer.state()

    def load(self, state: Weights) -> None:
        self._optimizer.load(state)

    def weights(self) -> Weights:
        return self._optimizer.weights

    def scores(self, inputs: Inputs) -> Tensor:
        return forward(self.weights(), inputs.numbers)[0]

    def begin_step(self, inputs: Inputs) -> Tensor:
        self._inputs = self._rounded = inputs.numbers
        if inputs.numbers.shape[2] >= WIDE or inputs.rows >= LONG:
            self._rounded = rounded_for_products(inputs.numbers)
        scores, self._active = forward(self.weights(), self._inputs, self._rounded)
        return scores

    def end_step(self, gradient: Tensor, pace: Tensor) -> None:
        gradient, slopes, active = gradient.flatten(0, 1), self._optimizer.gradients, self._active
        rounded = gradient.to(active.dtype)
        slopes["output"].flatten(0, 1).copy_(torch.bmm(rounded, active.mT))
        back = torch.bmm(self.weights()["output"].flatten(0, 1).to(active.dtype).mT, rounded)
        torch.ops.aten.threshold_backward(back, active, 0, grad_input=back)  # That of relu, in one pass.
        for name, upstream, seen in (("hidden", back, self._rounded), ("direct", gradient, self._inputs)):
            if slopes[name].numel():
                slope = slopes[name].view(len(seen), -1, slopes[name].shape[-1])
                slope.copy_(padded_product(upstream.view(*slope.shape[:2], -1), seen[..., : slope.shape[2]]))
        self._optimizer.step(pace)
