"""What only a real GPU can show. These need neither Ray nor MLflow."""

import gc
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from sweeper.compute.worker import train_pack
from sweeper.search.packs import PackPlan
from sweeper.search.trial import Trial
from tests.test_packs import PLAIN, SHAPE, VARIED, assert_same, on_device, trained
from trainers import stage_one
from trainers.calls import Calls
from trainers.data import FoldInputs
from trainers.device import claim
from trainers.schedule import train_epoch
from trainers.tensors import DeviceData

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
IMAGES = np.random.default_rng(0).integers(256, size=(300, 32, 32, 3), dtype=np.uint8)
PIXEL = replace(SHAPE, router="resnet4", hidden=0)


@pytest.fixture(autouse=True)
def claimed():
    claim(1, gpu=True)
    yield
    torch.set_flush_denormal(False)


def with_everything(rows):
    """Three folds, inputs that each fold has learned, and the outcomes of four combiners."""
    random, outcomes = np.random.default_rng(1), rows.outcomes
    loss = np.column_stack([outcomes.loss, random.random((300, 4)) < 0.3])
    return replace(
        rows,
        outcomes=replace(outcomes, loss=loss, right=1 - loss),
        fold_inputs=FoldInputs(2, random.normal(size=(3, 300, 2))),
        smoothed_loss=loss / 2 + 0.2,
    )


@pytest.mark.parametrize(
    ("shape", "rows"),
    [
        (SHAPE, on_device().host),
        (replace(SHAPE, router="linear", hidden=0), on_device(folds=3).host),
        (replace(SHAPE, calls=Calls(2, max_calls=2)), on_device().host),
        (replace(SHAPE, calls=Calls(2, max_calls=2, combines=True)), with_everything(on_device(folds=3).host)),
    ],
)
def test_a_gpu_trains_the_same_routers(shape, rows):
    here, there = (trained(VARIED, shape, DeviceData(rows, device)) for device in ("cpu", "cuda"))
    assert all(training.step.is_replayed for training in there.trainings)
    for one, other in zip(here.weights(), there.weights(), strict=True):
        assert_same(one, other, 1e-6)
    for part in ("validation", "test"):
        for one, other in zip(here.measure(part), there.measure(part), strict=True):
            assert one.measure.ratios == pytest.approx(other.measure.ratios)
            assert one.paper_loss == pytest.approx(other.paper_loss)


def pixel_data(folds=1):
    return DeviceData(replace(on_device(dtype=np.float32, folds=folds).host, images=IMAGES), "cuda")


@pytest.mark.parametrize(("folds", "members"), [(1, 40), (3, 5)])
def test_pixel_routers_that_share_the_gpu_train_as_if_alone(folds, members):
    """Forty are more than torch has streams."""
    data, some = pixel_data(folds), [replace(PLAIN, lr=0.001 * (n + 1)) for n in range(members)]
    together = trained(some, PIXEL, data).weights()
    for at in (0, members - 1):
        np.testing.assert_equal(together[at], trained([some[at]], PIXEL, data).weights()[0])


def held():
    """The bytes of the GPU that this process cannot give back."""
    gc.collect()
    torch.cuda.empty_cache()
    return torch.cuda.memory_reserved()


def unrecordable(log_p):
    return 1 - log_p.exp() if log_p.max() <= 0 else log_p


@pytest.mark.parametrize("surrogate", ["log", unrecordable])
def test_pack_after_pack_takes_no_more_memory(surrogate):
    """Each of torch's 32 streams keeps a workspace, so the count starts once all have been used."""
    data, after = on_device("cuda"), []
    for _ in range(2):
        for _ in range(40):
            pack = trained([replace(PLAIN, surrogate=surrogate)], replace(SHAPE, epochs=1), data)
            assert pack.trainings[0].step.is_replayed == (surrogate == "log")
            del pack
        after.append(held())
    assert after[1] <= after[0]


@contextmanager
def only(room):
    """Lets this process take so many more bytes."""
    torch.cuda.set_per_process_memory_fraction((held() + room) / torch.cuda.mem_get_info()[1])
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.parametrize("share", [0.3, 0.5, 0.7, 0.9])
@pytest.mark.parametrize(("shape", "members"), [(replace(SHAPE, hidden=2**15), 64), (PIXEL, 16)])
def test_a_pack_that_does_not_fit_ends_as_one_that_does(shape, members, share):
    """With more room, it runs out at a later point of its training."""
    data = pixel_data() if shape is PIXEL else on_device("cuda")
    trials, some = [Trial(n, 0, {}, None) for n in range(members)], (VARIED * 8)[:members]
    plan = PackPlan(0, trials, shape, some, [shape.epochs], [])
    for _ in range(32):  # Gives each stream its workspace.
        trained([PLAIN], replace(SHAPE if shape is not PIXEL else PIXEL, epochs=1), data)
    before = held()
    torch.cuda.reset_peak_memory_stats()
    *_, whole = train_pack(data, plan)
    failures = torch.cuda.memory_stats()["num_ooms"]
    with only(share * (torch.cuda.max_memory_reserved() - before)):
        *_, split = train_pack(data, plan)
    if torch.cuda.memory_stats()["num_ooms"] == failures:
        pytest.skip("the pack fitted after all")
    assert not split.notices and len(split.weights) == members
    for number, weights in whole.weights.items():
        assert_same(weights, split.weights[number], 1e-6)


class ReadsTheHost(nn.Module):
    def forward(self, x):
        return x if x.abs().max() < 1e6 else x / 2


class CopiesToTheDevice(nn.Module):
    def forward(self, x):
        return x * torch.tensor([1.0], device=x.device)


class Waits(nn.Module):
    def forward(self, x):
        torch.cuda.synchronize()
        return x


def classifying(*layers, width=64):
    """Of images that are either dark or bright."""
    labels = torch.arange(300, device="cuda") % 2
    images = torch.from_numpy(IMAGES).cuda() // 2 + 127 * labels.byte().view(-1, 1, 1, 1)
    network = nn.Sequential(nn.Flatten(), nn.Linear(3072, width), nn.Dropout(0.2), *layers, nn.Linear(width, 2))
    recipe, scaling = stage_one.Recipe(3, 32, "adamw", "constant", 0.001, 0, 0), stage_one.Scaling()
    training = stage_one.Classifying(network, images, labels, torch.arange(300), recipe, scaling).training
    return training, lambda: (stage_one.outputs(network, images, scaling)[0].argmax(1) == labels).float().mean().item()


@pytest.mark.parametrize("layer", [ReadsTheHost, CopiesToTheDevice, Waits])
def test_a_model_that_cannot_be_recorded_trains_with_dropout_and_so_do_those_beside_it(layer):
    """This comes last, because an old torch frees no memory once `Waits` has broken a recording."""
    trainings, accuracies = zip(classifying(), classifying(layer()), strict=True)
    for epoch in range(3):
        train_epoch(trainings, epoch)
    assert [training.step.is_replayed for training in trainings] == [True, False]
    assert trainings[1].step.failure
    assert [accuracy() for accuracy in accuracies] == [1, 1]
