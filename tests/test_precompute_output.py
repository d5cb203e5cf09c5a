"""What `precompute` leaves in its folder. The models run in this process, without Ray."""

import io

import numpy as np
import pyarrow.parquet as pq
import pytest
import safetensors.torch
import torch
from rich.console import Console

from sweeper import BadInput
from sweeper.compute.target import choose_target
from sweeper.config.models import load_models
from sweeper.precompute import out_folder, run
from tests.helpers import picture, planned

NET = """
from torch import nn
def build(classes): return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, classes, bias=False))
"""
MODELS = """
dataset: images
predictor: {name: a, model: "colours:build", weights: w.safetensors}
experts: [{name: b, model: "colours:build", weights: w.safetensors}]
"""
FLOWERS = ["Poppy", "Violet", "daisy"]
OTHER_ORDER = "classes=[daisy, poppy, violet]"


@pytest.fixture(autouse=True)
def without_ray(monkeypatch):
    def stream(place, work, rows, jobs, cpus, say):
        return work(rows, jobs, torch.device("cpu"))

    monkeypatch.setattr("sweeper.compute.tasks.stream", stream)


def prepare(folder, names=FLOWERS):
    """Red, green and blue images, and weights that give those the outputs 0, 1 and 2."""
    random = np.random.default_rng(0)
    for label, name in enumerate(names):
        (folder / "images" / name).mkdir(parents=True)
        for index in range(100):
            (folder / "images" / name / f"{index}.png").write_bytes(picture(label, random))
    (folder / "colours.py").write_text(NET)
    (folder / "models.yaml").write_text(MODELS)
    safetensors.torch.save_file({"2.weight": torch.eye(3)[: len(names)].clone()}, folder / "w.safetensors")
    return folder / "stage"


def precompute(out, *overrides):
    file, said = out.parent / "models.yaml", io.StringIO()
    run.precompute(
        load_models(file, overrides), file, out, choose_target(None, None), Console(file=said, width=999, markup=False)
    )
    return said.getvalue()


def errors(space_file):
    """Each model's share of errors, as a sweep reads the table."""
    return planned(space_file)[1].data.outcomes.loss.mean(0).tolist()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def without_checksums(out):
    """Makes it a folder from before checksums were kept."""
    (out / out_folder.WRITTEN).unlink()
    (out / "models/costs.yaml").write_bytes((out / "costs.yaml").read_bytes())


@pytest.mark.parametrize(
    ("names", "overrides"),
    [
        (FLOWERS, []),
        (["1", "10", "2"], []),
        (["A", "B", "a"], []),
        (["-1", "0", "1"], []),
        (["Yes", "no"], []),
        (["NA", "none", "null"], []),
        (["2", "0", "1"], ["classes=[2, 0, 1]"]),
    ],
)
def test_loaded_weights_are_right_in_the_sweep_too(tmp_path, names, overrides):
    out = prepare(tmp_path, names)
    assert precompute(out, *overrides).count("100.00%") == 2
    assert errors(out / "costs.yaml") == [0, 0]


def test_another_order_is_suggested_and_nothing_stale_is_kept(tmp_path):
    out = prepare(tmp_path)
    assert "classes: [poppy, violet, daisy]" in precompute(out, OTHER_ORDER)
    without_checksums(out)
    assert 'were in the order "daisy", "poppy", "violet"' in precompute(out)
    assert errors(out / "costs.yaml") == [0, 0]


@pytest.mark.parametrize("name", ["costs.yaml", "mine.yml"])
def test_a_space_file_of_the_old_order_stops_the_command(tmp_path, name):
    out = prepare(tmp_path)
    precompute(out, OTHER_ORDER)
    without_checksums(out)
    (out / name).write_text((out / "costs.yaml").read_text() + "goal: {budget: 9}\n")
    before = contents(out)
    with pytest.raises(BadInput, match=rf"{name}: takes the classes in another order.*classes: \[daisy, poppy, violet"):
        precompute(out)
    assert contents(out) == before


def test_weights_trained_here_under_the_old_order_stop_the_command(tmp_path):
    out = prepare(tmp_path)
    precompute(out, OTHER_ORDER)
    weights = min((out / "models").glob("a-????????????.safetensors"))
    with pytest.raises(BadInput, match=r"predictor.weights: were trained in .*classes: \[daisy, poppy, violet"):
        precompute(out, f"predictor.weights={weights}")


def test_a_last_class_without_images_makes_a_new_model(tmp_path):
    out = prepare(tmp_path)
    trained = ("predictor={name: a, model: 'colours:build'}", "experts=['colours:build']", "epochs=1")
    precompute(out, *trained)
    precompute(out, *trained, "classes=[Poppy, Violet, daisy, rose]")
    assert pq.read_schema(out / "outputs.parquet").field("a_logits").type.list_size == 4


def test_edited_space_files_are_all_kept(tmp_path):
    out = prepare(tmp_path)
    for name in ("costs.yaml", "new-costs.yaml", "new-2-costs.yaml"):
        precompute(out)
        (out / name).write_text((out / name).read_text() + "# Mine.\n")
    (out / "models/notes.txt").write_text("Mine.")
    before = contents(out)
    precompute(out)
    assert before.items() <= contents(out).items()


@pytest.mark.parametrize("older", [False, True])
def test_a_table_that_the_user_changed_is_kept(tmp_path, older):
    out = prepare(tmp_path)
    precompute(out)
    if older:
        without_checksums(out)
    table = pq.read_table(out / "outputs.parquet")
    pq.write_table(table.append_column("mine", table["id"]), out / "outputs.parquet")
    before = contents(out)
    with pytest.raises(BadInput, match="is not as precompute wrote it"):
        precompute(out)
    assert contents(out) == before


@pytest.mark.parametrize(
    ("name", "text"), [("costs.yaml", "mine"), ("precompute.json", "{}"), ("precompute.json", '{"format": 1, "a": 2}')]
)
def test_someone_elses_folder_is_left_alone(tmp_path, name, text):
    out = prepare(tmp_path)
    out.mkdir()
    (out / name).write_text(text)
    with pytest.raises(BadInput, match="new"):
        precompute(out)
    assert contents(out) == {out / name: text.encode()}
