"""Waves and packs: their sizes, and that results depend on neither packing nor faults."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sweeper.compute import resources
from sweeper.compute.packs import Listeners, _Planner
from sweeper.compute.worker import train_pack
from sweeper.remote.head import _without_links
from sweeper.search.sizes import Work, wave_ends
from sweeper.search.waves import Waves
from tests.helpers import planned, search, write
from trainers import pack as packs
from trainers.calls import Calls
from trainers.data import Outcomes
from trainers.members import PackShape
from trainers.tensors import DeviceData

DENSE = PackShape("mlp", 64, 128, 20, 0, Calls(3))


def swept(plan, data, pack_size):
    waves, ended = Waves(plan.search_space, plan.manifest.wave_ends, None, {}, [], lambda *_: pack_size), []
    while pack := waves.next_pack():
        assert len(pack.trials) <= pack_size
        *_, result = train_pack(data, pack)
        ended += getattr(waves.tell(pack, result), "trials", [])
    return sorted(ended, key=lambda trial: trial.number)


def test_packs_of_8_and_of_64_prune_the_same_trials(tmp_path):
    plan, dataset = planned(write(tmp_path), "search.trials=192", "search.parallel=", "space.epochs=8")
    exact = Outcomes(*(values.astype(np.float64) for values in vars(dataset.data.outcomes).values()))
    data = DeviceData(replace(dataset.data, inputs=dataset.data.inputs.astype(np.float64), outcomes=exact))
    small, large = ([(t.config, t.state, t.epochs_trained) for t in swept(plan, data, size)] for size in (8, 64))
    assert small == large and len(small) == 192
    assert 96 < sum(state == "pruned" for _, state, _ in small) < 192


def test_a_pack_that_runs_out_of_memory_is_split_with_the_same_result(tmp_path, monkeypatch):
    plan, dataset = planned(write(tmp_path), "search.trials=7", "search.prune=false", "space.epochs=2")
    data, pack, real, room = DeviceData(dataset.data), plan.waves([]).next_pack(), packs.Pack, [2]
    *_, whole = train_pack(data, pack)

    def cramped(data, shape, members, progress):
        if len(members) > room[0]:
            raise torch.OutOfMemoryError
        return real(data, shape, members, progress)

    monkeypatch.setattr(packs, "Pack", cramped)
    *_, split = train_pack(data, pack)
    assert [(t.number, t.test) for t in split.trials] == [(t.number, t.test) for t in whole.trials]
    assert len(split.weights) == 7
    room[0] = 0
    with pytest.raises(torch.OutOfMemoryError):
        list(train_pack(data, pack))


@given(st.integers(1, 3000), st.integers(0, 3000), st.integers(1, 500), st.integers(1, 500))
def test_more_trials_change_no_wave(trials, more, size, new_size):
    before = wave_ends(trials, size)
    after = wave_ends(trials + more, new_size, before)
    assert after[: len(before)] == before and after[-1] == trials + more and after == sorted(set(after))


def test_a_sweep_that_is_extended_keeps_its_waves_and_its_trials(tmp_path):
    first = search(write(tmp_path), "search.trials=10", "search.parallel=", "space.epochs=2").folder
    extended = search(tmp_path / "costs.yaml", "search.trials=80", "search.parallel=", "space.epochs=2").folder
    assert extended.manifest().wave_ends == [10, 74, 80]
    assert [t.validation for t in extended.in_order()[:10]] == [t.validation for t in first.in_order()]


def test_a_large_sweep_can_use_many_workers_and_a_gpu_gets_large_packs():
    work, shape = Work(600_000, 1), replace(DENSE, batch_size=1024)
    wave = work.wave_size([shape], 4096)
    assert work.workers([shape], wave, prunes=True) >= 32
    assert Work(7500, 1).pack_size(DENSE, 2, on_gpu=True) == 1024 > 8 * Work(7500, 1).pack_size(DENSE, 2)


@pytest.mark.parametrize(
    ("rows", "router", "trials", "cpus", "faster"),
    [
        (7500, "mlp", 1024, 16, False),
        (7500, "mlp", 64, 4, False),
        (600_000, "mlp", 4096, 4, True),
        (50_000, "resnet4", 16, 16, True),
        (50_000, "resnet4", 256, 64, True),
    ],
)
def test_a_gpu_is_chosen_only_for_work_that_is_worth_it(rows, router, trials, cpus, faster):
    waves = max(1, min(8, trials // 64))
    assert Work(rows, 1).gpu_is_faster([replace(DENSE, router=router)], trials, waves, True, cpus) == faster


def test_a_folder_goes_to_the_head_with_files_in_place_of_its_links(tmp_path):
    (tmp_path / "table").mkdir()
    (tmp_path / "real.csv").write_text("a,b\n")
    (tmp_path / "table/part.csv").symlink_to(tmp_path / "real.csv")
    sent = _without_links(tmp_path / "table", tmp_path / "spare") / "part.csv"
    assert not sent.is_symlink() and sent.read_text() == "a,b\n"


def test_a_larger_table_gets_fewer_epochs_but_a_stored_sweep_keeps_its_own(tmp_path, monkeypatch):
    short = ("search.trials=4", "space.epochs=")
    monkeypatch.setattr("sweeper.defaults.EPOCHS", {10: 20, float("inf"): 2})
    assert {trial.config.epochs for trial in search(write(tmp_path), *short).folder.in_order()} == {2}
    monkeypatch.undo()
    extended = search(tmp_path / "costs.yaml", *short, "search.trials=6").folder
    assert [trial.config.epochs for trial in extended.in_order()] == [2] * 6


def test_slow_routers_get_small_waves_and_long_packs_are_split():
    assert Work(7500, 1).wave_size([replace(DENSE, router="resnet4")], 64) == 16
    assert Work(7500, 1).pack_size(DENSE, 2) == 64 and Work(48_000, 1).pack_size(DENSE, 14) == 16


def test_a_sweep_that_loses_its_workers_late_still_waits_for_new_ones(tmp_path, monkeypatch):
    clock, nodes = [0.0], [{"CPU": 1}]
    monkeypatch.setattr(resources, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(resources, "live_nodes", lambda: nodes)
    monkeypatch.setattr(resources, "_scaling", lambda: resources.Scaling(True, None))
    watch, listeners = resources.NodeWatch(resources.Grant(1, 0), str), Listeners(str, str, str)
    planner = _Planner(planned(write(tmp_path))[0].waves([]), None, listeners, watch)
    planner.on_trial_result("a", {"worked": 1})
    clock[0] += 2 * resources.SECONDS_TO_JOIN
    assert not planner.is_over()
    nodes.clear()
    planner.on_trial_complete("a")
    clock[0] += 60
    assert not planner.is_over()
    clock[0] += resources.SECONDS_TO_JOIN
    assert planner.is_over() and "No worker joined" in str(planner.failure)
