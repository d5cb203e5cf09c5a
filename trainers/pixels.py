"""The network of a router that sees only the image."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from trainers import resnets, stage_one
from trainers.arrays import Array
from trainers.data import TOP_SCORE
from trainers.dense import Weights
from trainers.device import mixed_precision, shared
from trainers.inference import NetworkInputs, ScoreFunction
from trainers.members import Member
from trainers.optim import PacedAdam
from trainers.states import CLOSED, States
from trainers.tensors import Inputs, passes

IMAGES_PER_PASS = 256


class PixelRouter(nn.Module):
    anchored: Tensor

    def __init__(self, experts: int, anchored: bool = False) -> None:
        super().__init__()
        self.resnet = resnets.resnet("resnet4", experts)
        self.register_buffer("anchored", torch.tensor(float(anchored)))

    def forward(self, images: Tensor, numbers: Tensor) -> Tensor:
        """Scores [1, actions, rows], less the predictor's, which in the score setting is its top score.

        That score is centred, so the deferral scores start near it.
        """
        deferral = self.resnet(stage_one.Scaling()(images)).float().T
        return nn.functional.pad(deferral - self.anchored * numbers[:, TOP_SCORE], (0, 0, 1, 0))[None]


def scores_of(routers: Sequence[PixelRouter], inputs: Inputs) -> Tensor:
    """[routers, 1, actions, rows], each router on the rows of its own fold."""
    if inputs.images is None:
        raise ValueError("a pixel router needs images")
    folds = (number * len(inputs.images) // len(routers) for number in range(len(routers)))
    return torch.stack([router(inputs.images[k], inputs.numbers[k]) for k, router in zip(folds, routers, strict=True)])


@torch.no_grad()
def evaluated(routers: Sequence[PixelRouter], inputs: Inputs) -> Tensor:
    """`scores_of` routers that are not learning."""
    routers = [router.eval() for router in routers]
    return torch.cat([scores_of(routers, inputs.part(rows)) for rows in passes(inputs.rows, IMAGES_PER_PASS)], -1)


def restore(weights: Weights, experts: int) -> list[PixelRouter]:
    """A stored router's network for each fold."""
    with torch.random.fork_rng(devices=[]):
        routers = [PixelRouter(experts) for _ in weights["anchored"]]
    for fold, router in enumerate(routers):
        router.load_state_dict({name: value[fold] for name, value in weights.items()})
        stage_one.channels_last(router, torch.device("cpu"))
    return routers


def load_pixel_network(weights: Mapping[str, Array], expert_count: int) -> ScoreFunction:
    """Return the function that computes, on the CPU, the scores of each fold's network in `weights`."""
    routers = restore({name: shared(array) for name, array in weights.items()}, expert_count)

    def compute_scores(inputs: NetworkInputs) -> Array:
        images = None if inputs.images is None else shared(inputs.images)[None]
        return evaluated(routers, Inputs(shared(inputs.numbers)[None], images)).double().numpy()

    return compute_scores


class PixelNetwork:
    """One member's `PixelRouter` for each fold, as the `Network` that a schedule trains."""

    def __init__(self, states: States, member: Member, folds: int, seed: int, device: torch.device) -> None:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self._routers = [PixelRouter(states.actions - 1, member.setting == "score") for _ in range(folds)]
        parameters = [p for router in self._routers for p in stage_one.channels_last(router, device).parameters()]
        self._closed = ~states.open_to(torch.tensor([member.usable], device=device))
        self._optimizer = PacedAdam(parameters, member.lr, member.weight_decay, decoupled=True)

    def state(self) -> Weights:
        """The optimiser's part is stacked by fold, as the weights are."""
        own, each = self._optimizer.state(), len(list(self._routers[0].parameters()))
        means = {
            f"{key} {at}": torch.stack([state[key] for state in own[at::each]]) for at in range(each) for key in own[0]
        }
        return {**self.weights(), **means}

    def load(self, state: Weights) -> None:
        for fold, router in enumerate(self._routers):
            router.load_state_dict({name: state[name][fold] for name in router.state_dict()})
        each = len(list(self._routers[0].parameters()))
        for place, own in enumerate(self._optimizer.state()):
            for key, value in own.items():
                value.copy_(state[f"{key} {place % each}"][place // each])

    def weights(self) -> Weights:
        each = [router.state_dict() for router in self._routers]
        return {name: torch.stack([own[name] for own in each]).contiguous() for name in each[0]}

    def scores(self, inputs: Inputs) -> Tensor:
        return evaluated(self._routers, inputs)

    def begin_step(self, inputs: Inputs) -> Tensor:
        with mixed_precision(inputs.numbers.device):
            scores = scores_of([router.train() for router in self._routers], inputs)
        self._scores = scores.masked_fill(self._closed, CLOSED)
        return self._scores.detach()

    def end_step(self, gradient: Tensor, pace: Tensor) -> None:
        self._optimizer.step(self._scores, gradient, pace)
