"""A training step is fit to be replayed on a GPU: it reads nothing from the host, and loops over no members."""

import gc
import random
import weakref
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.test_packs import SHAPE, VARIED, on_device
from trainers import replay, resnets, stage_one
from trainers.calls import Calls
from trainers.optim import PacedAdam
from trainers.pack import Pack
from trainers.tensors import DeviceData

# These wait for the device, or copy to it.
HOST_READS = ("_local_scalar_dense", "nonzero", "masked_select", "unique", "lift_fresh", "equal", "repeat_interleave")
IMAGES = np.random.default_rng(0).integers(256, size=(300, 8, 8, 3), dtype=np.uint8)


class Operations(TorchDispatchMode):
    """Notes each operation, with all that a graph would fix: its tensors' shapes and its plain arguments."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        self.seen.append((function.__name__, _fixed([arguments, sorted((options or {}).items())])))
        return function(*arguments, **options or {})


def _fixed(value):
    if isinstance(value, list | tuple):
        return [_fixed(part) for part in value]
    return (
        tuple(value.shape)
        if isinstance(value, torch.Tensor)
        else type(value)
        if isinstance(value, torch.ScriptObject)
        else value
    )


def operations(training):
    """Those of a step, once it is shown to read nothing from the host and to be the same as the next."""
    training.begin(0)
    training.step()
    with Operations() as one:
        training.step()
    with Operations() as other:
        training.step()
    assert one.seen == other.seen
    assert [name for name, _ in one.seen if name.startswith(HOST_READS)] == []
    return len(one.seen)


@pytest.mark.parametrize("folds", [1, 3])
@pytest.mark.parametrize(
    ("shape", "most"), [(SHAPE, 120), (replace(SHAPE, router="linear"), 120), (replace(SHAPE, calls=Calls(2, 2)), 220)]
)
def test_a_dense_step_takes_as_many_operations_for_512_members_as_for_4(shape, most, folds):
    data, mixed = on_device(dtype=np.float32, folds=folds), [VARIED[n] for n in (0, 2, 5, 7)]
    few, many = (operations(Pack(data, shape, mixed * copies).trainings[0]) for copies in (1, 128))
    assert few == many <= most


@pytest.mark.parametrize("member", [VARIED[0], VARIED[-1]])
def test_a_pixel_routers_step_reads_nothing_from_the_host(member):
    data = DeviceData(replace(on_device(dtype=np.float32).host, images=IMAGES))
    assert operations(Pack(data, replace(SHAPE, router="resnet4", hidden=0), [member]).trainings[0]) < 400


@pytest.mark.parametrize(("optimizer", "schedule"), [("adam", "constant"), ("adamw", "one-cycle")])
def test_stage_ones_step_reads_nothing_from_the_host(optimizer, schedule):
    recipe, rows = stage_one.Recipe(2, 32, optimizer, schedule, 0.01, 0.01, 0), torch.arange(300)
    network, images = resnets.resnet("resnet4", 3), torch.from_numpy(IMAGES)
    assert (
        operations(stage_one.Classifying(network, images, rows % 3, rows, recipe, stage_one.Scaling()).training) < 400
    )


def test_pixel_routers_in_one_pack_train_as_if_alone_even_when_packed_afresh():
    data = DeviceData(replace(on_device(dtype=np.float32).host, images=IMAGES))
    shape = replace(SHAPE, router="resnet4", hidden=0, epochs=2)
    together, alone = Pack(data, shape, VARIED[:2]), Pack(data, shape, VARIED[1:2])
    together.train_to(1)
    afresh = Pack(data, shape, VARIED[1:2], together.progress()[1:])
    for pack in (afresh, alone):
        pack.train_to(2)
    np.testing.assert_equal(afresh.weights(), alone.weights())


@pytest.fixture
def recording(monkeypatch):
    """CUDA's part is played by stand-ins. `test_gpu.py` checks the real thing."""
    state = SimpleNamespace(is_on=False, is_broken=False, replays=0, on_wait="default")

    @contextmanager
    def record(graph, stream=None):
        state.is_on, state.is_broken = True, False
        try:
            yield
        finally:
            state.is_on = False
            if state.is_broken:
                raise RuntimeError("operation failed due to a previous error during capture")

    graph = SimpleNamespace(replay=lambda: setattr(state, "replays", state.replays + 1))
    stand_ins = {"Stream": str, "stream": nullcontext, "current_stream": str, "set_stream": str, "graph": record}
    stand_ins["get_sync_debug_mode"] = lambda: state.on_wait
    stand_ins["set_sync_debug_mode"] = lambda mode: setattr(state, "on_wait", mode)
    for name, value in (stand_ins | {"CUDAGraph": lambda: graph}).items():
        monkeypatch.setattr(torch.cuda, name, value)
    return state


def break_the_recording(recording):
    if recording.is_on:
        recording.is_broken = True
        raise RuntimeError("operation not permitted when stream is capturing\nand more")


def wait(recording):
    if recording.on_wait == "error":
        raise RuntimeError("called a synchronizing CUDA operation")
    break_the_recording(recording)


def wait_while_handling_an_error(recording):
    try:
        next(iter([]))
    except StopIteration:
        wait(recording)


@pytest.mark.parametrize(
    ("act", "failure"),
    [
        (lambda _: None, None),
        (break_the_recording, "operation not permitted when stream is capturing"),
        (wait, "called a synchronizing CUDA operation"),
        (wait_while_handling_an_error, "called a synchronizing CUDA operation"),
        (lambda _: random.random(), "it draws random numbers on the CPU"),
        (lambda _: torch.rand(1), "it draws random numbers on the CPU"),
    ],
)
def test_a_step_is_replayed_or_else_goes_on_eagerly_and_says_why(recording, act, failure):
    eager = []

    def step():
        act(recording)
        eager.append(not recording.is_on)

    replayed = replay.Replayed(step, torch.device("cuda"))
    for _ in range(5):
        replayed()
    assert (sum(eager), recording.replays, replayed.failure) == ((5, 0, failure) if failure else (3, 2, None))
    assert (recording.is_broken, recording.on_wait) == (False, "default")


@pytest.mark.parametrize("shape", [SHAPE, replace(SHAPE, router="resnet4", hidden=0)])
def test_our_own_steps_are_recorded_and_a_pack_is_freed_without_the_garbage_collector(recording, shape):
    pack = Pack(DeviceData(replace(on_device(dtype=np.float32).host, images=IMAGES)), shape, VARIED[:1])
    pack.trainings[0].begin(0)
    replayed = replay.Replayed(pack.trainings[0].step, torch.device("cuda"))
    for _ in range(4):
        replayed()
    assert replayed.is_replayed
    step = weakref.ref(pack.trainings[0].step)
    gc.disable()
    try:
        del pack, replayed
        assert step() is None
    finally:
        gc.enable()


def test_gradients_that_a_failed_recording_left_behind_are_not_used():
    weight = torch.ones(2, requires_grad=True)
    weight.grad = torch.full((2,), torch.nan)
    PacedAdam([weight], 0.1, 0, decoupled=True).step(weight.sum(), None, torch.tensor(1.0))
    assert weight.tolist() == pytest.approx([0.9, 0.9])
