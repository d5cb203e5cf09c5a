"""Checks and times the trainers on a GPU, or on the CPU if there is none. It needs only torch, NumPy and pyarrow.

    python -m benchmarks.gpu

It makes up its own rows. A check prints the largest difference between two trainings' weights, and a failed one makes
the exit status 1. A time is that of one epoch, per model, after an epoch of warming up.
"""

import time
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from losses import predictor_rejector_loss
from trainers import replay, resnets, stage_one
from trainers.calls import Calls
from trainers.data import Outcomes, RouterData, Splits
from trainers.device import claim, gpu_trouble
from trainers.members import Member, PackShape
from trainers.pack import Pack
from trainers.pixels import PixelNetwork, evaluated, restore
from trainers.schedule import train_epoch
from trainers.states import States
from trainers.tensors import DeviceData

ON_GPU = gpu_trouble() is None
DEVICE = claim(torch.get_num_threads() if ON_GPU else 1, ON_GPU)
BATCH, INPUTS, EXPERTS, CLASSES = 128, 93, 3, 10
MEMBER = Member("rejector", "log", 0.0, [0, 0.05, 0.1, 0.15], [1] * 4, [True] * 4, lr=0.003, weight_decay=0.01)
DENSE = PackShape("mlp", hidden=64, batch_size=BATCH, epochs=2, seed=0, calls=Calls(EXPERTS))
PIXEL = replace(DENSE, router="resnet4", hidden=0)
RECIPE = stage_one.Recipe(2, BATCH, "adamw", "one-cycle", 0.003, 0.01, 0)
MODELS = ["resnet4", "resnet10", "resnet16", "resnet28"] if ON_GPU else ["resnet4"]


class Trained(NamedTuple):
    arrays: list
    trainings: list


def table(rows, images=False, dtype=np.float32):
    random = np.random.default_rng(0)
    inputs = np.column_stack([np.ones(rows + 2), random.normal(size=(rows + 2, INPUTS - 1))]).astype(dtype)
    errors = (random.random((rows + 2, EXPERTS + 1)) < 0.4 + 0.3 * np.tanh(inputs[:, 2:6])).astype(dtype)
    pixels = random.integers(256, size=(rows + 2, 32, 32, 3), dtype=np.uint8) if images else None
    outcomes = Outcomes(errors, 1 - errors, np.ones(errors.shape))
    return RouterData(inputs, (frozenset(),) * INPUTS, pixels, outcomes, Splits.of(np.repeat(range(3), [rows, 1, 1])))


def members(count):
    return [replace(MEMBER, lr=MEMBER.lr * (1 + number / count)) for number in range(count)]


@contextmanager
def eagerly():
    before, replay.EAGER_STEPS = replay.EAGER_STEPS, 10**9
    try:
        yield
    finally:
        replay.EAGER_STEPS = before


def routers(rows, shape, device, some=None):
    """They are packed afresh half way, as after a rung."""
    data, some = DeviceData(rows, device), some or members(3)
    first = Pack(data, shape, some)
    first.train_to(1)
    pack = Pack(data, shape, some, first.progress())
    pack.train_to(shape.epochs)
    return Trained([array for own in pack.weights() for array in own.values()], pack.trainings)


def pixel_scores(rows):
    """What a pixel router scores on this device, and what its exported weights score on the CPU."""
    data, member = DeviceData(rows, DEVICE), members(1)[0]
    network = PixelNetwork(States(PIXEL.calls, DEVICE), member, 1, 0, DEVICE)
    weights = {name: value.cpu() for name, value in network.weights().items()}
    there = network.scores(data.inputs(torch.arange(64, device=DEVICE)[None]))
    here = evaluated(restore(weights, EXPERTS), DeviceData(rows).inputs(torch.arange(64)[None])).double()
    return Trained([there.cpu().numpy()], []), Trained([here.numpy()], [])


def squared(log_p):
    return (1 - log_p.exp()) ** 2


def reading_the_host(log_p):
    return squared(log_p) if log_p.max().item() <= 0 else log_p


def classifiers(images, names):
    torch.manual_seed(0)
    labels, networks = images[:, 0, 0, 0].long() % CLASSES, [resnets.resnet(name, CLASSES) for name in names]
    rows, scaling = torch.arange(len(images)), stage_one.Scaling()
    return networks, [stage_one.Classifying(own, images, labels, rows, RECIPE, scaling).training for own in networks]


def trained_classifiers(images):
    networks, trainings = classifiers(images, MODELS[:2])
    for epoch in range(RECIPE.epochs):
        train_epoch(trainings, epoch)
    return Trained([value.detach().cpu().numpy() for own in networks for value in own.parameters()], trainings)


def check(name, one, other, tolerance, replayed=True):
    difference = np.max([np.abs(a - b).max() for a, b in zip(one.arrays, other.arrays, strict=True)])
    steps = [training.step for training in one.trainings]
    passed = difference <= tolerance and all(step.is_replayed == (replayed and ON_GPU) for step in steps)
    print(f"{'ok  ' if passed else 'FAIL'} {name}: {difference:.2g}", *{s.failure for s in steps} - {None}, flush=True)
    return passed


def checks():
    numbers, pictures = table(1024, dtype=np.float64), table(512, images=True)
    images = torch.from_numpy(pictures.images).to(DEVICE)
    trainings = {
        "dense": lambda: routers(numbers, DENSE, DEVICE),
        "chains": lambda: routers(numbers, replace(DENSE, calls=Calls(EXPERTS, max_calls=2)), DEVICE),
        "a user's surrogate": lambda: routers(numbers, DENSE, DEVICE, [replace(MEMBER, surrogate=squared)]),
        "pixel routers": lambda: routers(pictures, PIXEL, DEVICE),
        "stage one": lambda: trained_classifiers(images),
    }
    # This comes first, so that the other checks show that a failed recording spoils no later one.
    unrecordable = routers(numbers, DENSE, DEVICE, [replace(MEMBER, surrogate=reading_the_host)])
    yield check("a step that cannot be recorded", unrecordable, trainings["a user's surrogate"](), 0, replayed=False)
    for name, train in trainings.items():
        with eagerly():
            eager = train()
        yield check(f"{name}, replayed against eager", train(), eager, 0)
    yield check("dense in float64, against the CPU", trainings["dense"](), routers(numbers, DENSE, "cpu"), 1e-6)
    yield check("a pixel router's scores, against the CPU", *pixel_scores(pictures), 1e-2)


def seconds(epoch):
    """Of the second call."""
    for number in range(2):
        started = time.perf_counter()
        epoch(number)
        if ON_GPU:
            torch.cuda.synchronize()
    return time.perf_counter() - started


def plain(network, rows, loss):
    """One model, autograd and AdamW, with the rows already on the device."""
    optimizer = torch.optim.AdamW(network.to(DEVICE).parameters(), MEMBER.lr)

    def epoch(number):
        for batch in torch.randperm(rows, device=DEVICE).split(BATCH):
            optimizer.zero_grad()
            loss(network, batch).backward()
            optimizer.step()

    return seconds(epoch)


def as_floats(images):
    return images.permute(0, 3, 1, 2).float() / 64 - 2


def show(name, ours, theirs):
    print(f"{name:<28}{1000 * ours:10.3f} ms, plain {1000 * theirs:8.1f} ms, {theirs / ours:7.1f} times", flush=True)


def time_routers(name, rows, shape, network, sizes):
    data = DeviceData(rows, DEVICE)
    beta = data.numbers.new_tensor(MEMBER.beta[1:])

    def loss(network, batch):
        given = data.inputs(batch[None])
        scores = network(given.numbers[0] if given.images is None else as_floats(given.images[0]))
        predicted = scores.new_tensor([1, 0]).expand(len(batch), 2)
        errors = data.loss[batch]
        return predictor_rejector_loss(scores, predicted, errors[:, 0], errors[:, 1:] + beta, "log").mean()

    theirs = plain(network, len(rows.splits.train), loss)
    for size in sizes:
        pack = Pack(data, shape, members(size))
        show(f"{name}, {size} in a pack", seconds(lambda epoch, pack=pack: pack.train_to(epoch + 1)) / size, theirs)


def time_stage_one(images):
    def loss(network, batch):
        return torch.nn.functional.cross_entropy(network(as_floats(images[batch])), batch % CLASSES)

    theirs = sum(plain(resnets.resnet(name, CLASSES), len(images), loss) for name in MODELS)
    _, trainings = classifiers(images, MODELS)
    show(
        f"stage one, {len(MODELS)} together",
        seconds(lambda epoch: train_epoch(trainings, epoch)) / len(MODELS),
        theirs / len(MODELS),
    )


def main():
    print(torch.cuda.get_device_name() if ON_GPU else "No GPU: one CPU core, where nothing is replayed.")
    passed = all(list(checks()))
    dense = torch.nn.Sequential(torch.nn.Linear(INPUTS, 64), torch.nn.ReLU(), torch.nn.Linear(64, EXPERTS))
    time_routers("dense", table(7500), DENSE, dense, (4, 32, 256, 1024) if ON_GPU else (4, 64))
    pictures = table(12_800 if ON_GPU else 1_280, images=True)
    time_routers("pixel", pictures, PIXEL, resnets.resnet("resnet4", EXPERTS), (1, 4, 16) if ON_GPU else (1,))
    time_stage_one(torch.from_numpy(pictures.images).to(DEVICE))
    raise SystemExit(not passed)


if __name__ == "__main__":
    main()
