import gzip
import pickle
import struct
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
import safetensors.torch
import scipy.io
import torch
import torchvision

from sweeper import BadInput, load_router
from sweeper.config.models import load_models
from sweeper.precompute import jobs
from sweeper.precompute.datasets import assign_rows, load_images
from tests.helpers import image_table, picture, planned, sweep
from trainers import resnets

NETS = """
from torch import nn
def tiny(classes: NeverImported):
    return nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(12, classes))
def seven(): return tiny(7)
"""


def models(folder, dataset, more=""):
    file = folder / "models.yaml"
    file.write_text(f"dataset: {dataset}\nroot: .\npredictor: resnet4\nexperts: [resnet10]\n{more}")
    return load_models(file), file


@pytest.mark.services
def test_from_images_to_a_pixel_router_with_no_model_trained_twice(tmp_path):
    image_table(tmp_path / "images.parquet")
    (tmp_path / "nets.py").write_text(NETS)
    models(tmp_path, "images.parquet", "epochs: 4\nbatch_size: 16")
    command = ("precompute", "--models", "models.yaml", "--out", "out")
    assert "resnet10" in sweep(*command, cwd=tmp_path)
    table = pq.read_table(tmp_path / "out/outputs.parquet").to_pandas()
    assert (table.resnet10_prediction == table.label).mean() > 0.9
    trained = {path: path.stat().st_mtime_ns for path in (tmp_path / "out/models").glob("*.safetensors")}

    edited = (tmp_path / "out/costs.yaml").read_text() + "goal: {budget: 9}\n"
    (tmp_path / "out/costs.yaml").write_text(edited)
    output = sweep(*command, "--set", "experts=[resnet10, 'nets:tiny']", cwd=tmp_path)
    assert "tiny: 4/4 epochs" in output and "resnet10: " not in output
    assert trained == {path: path.stat().st_mtime_ns for path in trained}
    assert (tmp_path / "out/costs.yaml").read_text() == edited
    plan, _ = planned(tmp_path / "out/new-costs.yaml")
    assert plan.search_space.spec.names == ["resnet4", "resnet10", "tiny"]
    assert plan.manifest.prices[2] == pytest.approx(12 * 3 / 1e6)

    pixels = [
        "--set",
        "space={router: resnet4, epochs: 2, setting: [score, rejector], n_experts: 2, beta: 0, surrogate: log}",
    ]
    sweep("--space", "out/new-costs.yaml", "--out", "run", *pixels, "--set", "search.method=grid", cwd=tmp_path)
    trials = pq.read_table(tmp_path / "run/trials.parquet").to_pandas()
    assert (trials.router.tolist(), trials.setting.tolist()) == (["resnet4"] * 2, ["score", "rejector"])
    complete = trials[trials.state == "complete"]
    assert complete["test/deferral_accuracy"].min() > 0.9
    routes = load_router(tmp_path / "run").route(pq.read_table(tmp_path / "out/outputs.parquet"))
    given = pq.read_table(tmp_path / "out/outputs.parquet").to_pylist()
    assert np.mean([row[f"{name}_prediction"] == row["label"] for name, row in zip(routes, given, strict=True)]) > 0.9


def test_the_router_gets_no_row_that_a_model_was_trained_on(tmp_path):
    image_table(tmp_path / "images.parquet")
    spec, file = models(tmp_path, "images.parquet")
    seen, split = assign_rows(load_images(spec, file), spec)
    assert np.array_equal(seen, split == -1)
    assert np.bincount(split + 1).tolist() == [192, 36, 12, 60]

    spec, file = models(tmp_path, "images.parquet", "in_sample: true")
    seen, split = assign_rows(load_images(spec, file), spec)
    assert np.array_equal(seen, split == 0)


@pytest.fixture
def unofficial(monkeypatch):
    """Small files cannot have the official checksums."""
    for module in (torchvision.datasets.cifar, torchvision.datasets.svhn, torchvision.datasets.utils):
        monkeypatch.setattr(module, "check_integrity", lambda *_, **__: True)


def test_cifar10_in_its_official_format(tmp_path, unofficial):
    pixels = np.random.default_rng(0).integers(0, 256, (12, 3, 32, 32), np.uint8)
    folder = tmp_path / "cifar-10-batches-py"
    folder.mkdir()
    for index, name in enumerate([*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]):
        batch = {"data": pixels[2 * index : 2 * index + 2].reshape(2, -1), "labels": [index, 9]}
        (folder / name).write_bytes(pickle.dumps(batch))
    (folder / "batches.meta").write_bytes(pickle.dumps({"label_names": list("abcdefghij")}))
    found = load_images(*models(tmp_path, "cifar10"))
    assert np.array_equal(found.pixels, pixels.transpose(0, 2, 3, 1))
    assert found.labels.tolist() == [0, 9, 1, 9, 2, 9, 3, 9, 4, 9, 5, 9]
    assert found.given_split.tolist() == [0] * 10 + [2] * 2


def test_svhn_in_its_official_format(tmp_path, unofficial):
    pixels = np.random.default_rng(0).integers(0, 256, (32, 32, 3, 5), np.uint8)
    for name, rows, labels in (("train", slice(0, 3), [[10], [1], [9]]), ("test", slice(3, 5), [[2], [10]])):
        scipy.io.savemat(tmp_path / f"{name}_32x32.mat", {"X": pixels[..., rows], "y": np.uint8(labels)})
    found = load_images(*models(tmp_path, "svhn"))
    assert np.array_equal(found.pixels, pixels.transpose(3, 0, 1, 2))
    assert found.labels.tolist() == [0, 1, 9, 2, 0]


def test_fashion_mnist_in_its_official_format(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 28, 28), np.uint8)
    folder = tmp_path / "FashionMNIST/raw"
    folder.mkdir(parents=True)
    for part in ("train", "t10k"):
        (folder / f"{part}-images-idx3-ubyte").write_bytes(struct.pack(">4i", 2051, 2, 28, 28) + pixels.tobytes())
        (folder / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 2049, 2) + bytes([3, 7]))
    found = load_images(*models(tmp_path, "fashion-mnist"))
    assert np.array_equal(found.pixels[:2, ..., 0], pixels)
    assert found.labels.tolist() == [3, 7, 3, 7]


@pytest.fixture
def folder_of_images(tmp_path):
    random = np.random.default_rng(0)
    forms = [((12, 12), "RGB", "PNG"), ((12, 12), "L", "JPEG"), ((30, 20), "RGBA", "PNG"), ((9, 40), "P", "GIF")]
    for split in ("Train", "test"):
        for label, name in enumerate(("cat", "dog")):
            (tmp_path / "images" / split / name).mkdir(parents=True)
            for index, (size, mode, kind) in enumerate(forms):
                (tmp_path / "images" / split / name / f"{index}.{kind}").write_bytes(
                    picture(label, random, size, mode, kind)
                )
    (tmp_path / "images/test/cat/._0.PNG").write_bytes(b"what macOS leaves behind")
    return tmp_path


def test_a_folder_of_mixed_sizes_and_modes(folder_of_images):
    found = load_images(*models(folder_of_images, "images"))
    assert found.pixels.shape == (16, 12, 12, 3)
    assert found.classes == ["cat", "dog"]
    assert found.given_split.tolist() == [0] * 8 + [2] * 8
    assert found.pixels[6].mean((0, 1)).argmax() == found.labels[6] == 1


@pytest.mark.parametrize("damage", [lambda content: content[:80], gzip.compress])
def test_a_corrupt_image_is_named(folder_of_images, damage):
    path = folder_of_images / "images/Train/dog/0.PNG"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(BadInput, match=r"Train/dog/0\.PNG: not an image"):
        load_images(*models(folder_of_images, "images"))


@pytest.mark.parametrize(
    ("expert", "message"),
    [
        ("'nets:seven'", '"seven" gives 7 scores per image, and the data has 2 classes'),
        ("{model: resnet10, weights: five.safetensors}", '"resnet10" does not fit 2 classes'),
        ("{model: resnet10, weights: model.pt}", "not a .safetensors file"),
        ("resnet19", 'Did you mean "resnet18"'),
        ("'nets:tine'", 'Did you mean "tiny"'),
    ],
)
def test_a_model_that_does_not_fit_is_named(folder_of_images, expert, message):
    (folder_of_images / "nets.py").write_text(NETS)
    safetensors.torch.save_file(resnets.resnet("resnet10", 5).state_dict(), folder_of_images / "five.safetensors")
    spec, file = models(folder_of_images, "images")
    model = load_models(file, [f"experts=[{expert}]"]).classifiers()["experts[0]"]
    with pytest.raises(BadInput, match=message):
        jobs.plan(model, load_images(spec, file), folder_of_images, "experts[0]", embed=False)


def test_loaded_weights_give_their_own_outputs(folder_of_images):
    network = torchvision.models.resnet18(num_classes=2).eval()
    safetensors.torch.save_file(network.state_dict(), folder_of_images / "w.safetensors")
    spec, file = models(folder_of_images, "images")
    found = load_images(spec, file)
    model = load_models(file, ["experts=[{model: resnet18, weights: w.safetensors}]"]).classifiers()["experts[0]"]
    rows = jobs.Rows(found.pixels, found.labels, np.arange(0), np.arange(16))
    *_, (_, result) = jobs.work(
        rows, {"": jobs.plan(model, found, folder_of_images, "", embed=True)}, torch.device("cpu")
    )
    expected = network((torch.tensor(found.pixels).permute(0, 3, 1, 2) / 255 - 0.5) / 0.25)
    assert result.outputs["logits"] == pytest.approx(expected.detach().numpy(), abs=1e-4)
    assert result.outputs["embedding"].shape == (16, 512)


def test_a_model_that_fails_beside_others_takes_none_of_them_with_it(tmp_path):
    image_table(tmp_path / "images.parquet")
    spec, file = models(tmp_path, "images.parquet", "epochs: 1")
    found = load_images(spec, file)
    sound = jobs.plan(spec.classifiers()["predictor"], found, tmp_path, "predictor", embed=False)
    every = np.arange(40)
    failing = replace(sound, build=lambda: torch.nn.Linear(1, 1))
    given = jobs.Rows(found.pixels, found.labels, every, every), {"failing": failing, "sound": sound}
    last = dict(jobs.work(*given, torch.device("cpu")))
    assert isinstance(last["failing"], RuntimeError) and isinstance(last["sound"], jobs.Finished)
