"""Which images, classes and splits `precompute` finds."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torchvision

from sweeper import BadInput
from sweeper.precompute.datasets import load_images
from tests.helpers import picture
from tests.test_precompute import models


def put(folder, *paths, kind="PNG"):
    """A path without a file name gets one."""
    for path in paths:
        file = folder / "images" / (path if "." in path else f"{path}/0.png")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(picture(0, np.random.default_rng(0), kind=kind))


def put_table(folder, labels, name="part", names=None):
    table = pa.table({"image": [{"bytes": picture(0, np.random.default_rng(0))}] * len(labels), "label": labels})
    if names:
        features = {"label": {"_type": "ClassLabel", "names": names}}
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    file = folder / "images" / f"{name}.parquet"
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, file)


def load(folder, more=""):
    return load_images(*models(folder, "images", more))


@pytest.mark.parametrize(
    "names", ["Poppy Violet daisy", "1 2 10", "a A b", "no Yes", "car train test_tube", "__background__ NA none"]
)
def test_class_folders_are_numbered_as_torchvision_numbers_them(tmp_path, names):
    put(tmp_path, *names.split())
    theirs, found = torchvision.datasets.ImageFolder(tmp_path / "images"), load(tmp_path)
    assert (found.classes, found.labels.tolist()) == (theirs.classes, theirs.targets)


@pytest.mark.parametrize(
    ("names", "order", "labels"),
    [
        ("Poppy Violet daisy", "[daisy, poppy, violet]", [1, 2, 0]),
        ("1 10 2", "[1, 2, 5, 10]", [0, 3, 1]),
        ("01 02", "[02, 01]", [1, 0]),
        ("Yes no", "[0, 1]", [1, 0]),
        ("false true", "[true, false]", [1, 0]),
        ("cat test", "[test, cat]", [1, 0]),
        ("car/x car/y train/x train/y", "[train, car]", [1, 1, 0, 0]),
    ],
)
def test_the_models_file_gives_any_other_order(tmp_path, names, order, labels):
    put(tmp_path, *names.split())
    assert load(tmp_path, f"classes: {order}").labels.tolist() == labels


def test_a_class_that_is_not_listed_is_named(tmp_path):
    put(tmp_path, "cat", "dog")
    with pytest.raises(BadInput, match=r'"dog" is not listed under classes\. Did you mean "dogs"'):
        load(tmp_path, "classes: [cat, dogs]")


@pytest.mark.parametrize(
    "names", ["training_set test_set", "seg_train seg_test", "TrainImages Testing", "train1 test1"]
)
def test_other_names_for_splits(tmp_path, names):
    put(tmp_path, *(f"{split}/{name}" for split in names.split() for name in ("cat", "dog")))
    found = load(tmp_path)
    assert (found.classes, found.given_split.tolist()) == (["cat", "dog"], [2, 2, 0, 0])


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ("fit/cat fit/dog holdout/cat holdout/dog", "unclear which are the classes"),
        ("cat/train cat/test dog/train dog/test", "unclear which are the classes"),
        ("train/cat train/dog extra/cat", "extra: is not named after a split"),
        ("pets/cat pets/dog", 'its only folder of images is "pets"'),
        ("cat dog test", "test: is named like a split"),
        ("train/cat train/dog test/unknown", 'test has the classes "unknown"'),
        ("train/cat train/dog test/Cat test/dog", 'test has the classes "Cat", and train has "cat"'),
        ("test/cat test/dog", "none of its labelled images is in a train split"),
        ("cat", 'its only class is "cat"'),
    ],
)
def test_an_unclear_folder_is_refused_with_its_cause(tmp_path, paths, message):
    put(tmp_path, *paths.split())
    with pytest.raises(BadInput, match=message):
        load(tmp_path)


def test_a_class_that_one_split_lacks_keeps_its_number(tmp_path):
    put(tmp_path, "train/b", "train/c", "test/a", "test/c")
    found = load(tmp_path)
    assert found.labels.tolist() == [0, 2, 1, 2]
    assert found.notes == ['The train split has no image of "a".', 'The test split has no image of "b".']


def test_every_file_is_read_or_counted(tmp_path):
    put(tmp_path, "train/a/0.jfif", "train/a/1.unknown", "train/a/.hidden.png", "test/0.png", "test/1.png", kind="JPEG")
    put(tmp_path, "train/b/0.avif", kind="AVIF")
    (tmp_path / "images/train/b/1.heic").write_bytes(b"not readable here")
    (tmp_path / "images/train/empty").mkdir()
    (tmp_path / "images/train/linked").symlink_to("b")
    found = load(tmp_path)
    assert (found.classes, found.labels.tolist()) == (["a", "b", "linked"], [0, 0, 1, 2])
    assert [note.partition(": ")[2] for note in found.notes] == [
        '1, such as "train/a/.hidden.png".',
        '1, such as "train/empty".',
        '2, such as "train/b/1.heic".',
        '2, such as "test/0.png".',
    ]


@pytest.mark.parametrize(
    ("given", "more", "classes", "labels"),
    [
        (["daisy", "Poppy"], "", ["Poppy", "daisy"], [1, 0]),
        (["Cat", "cat", "dog"], "classes: [dog, cat]", ["dog", "cat"], [1, 1, 0]),
        ([10, 2, 0], "", ["0", "2", "10"], [2, 1, 0]),
        ([2.0, 0.0], "classes: [0, 1, 2]", ["0", "1", "2"], [2, 0]),
        ([True, False], "", ["false", "true"], [1, 0]),
        ([1, -1, 0], "", ["0", "1"], [1, 0]),
        ([1, -100, 0], "", ["0", "1"], [1, 0]),
        ([1, -1, 0], "classes: [-1, 0, 1]", ["-1", "0", "1"], [2, 0, 1]),
        ([1, -1], "", ["-1", "1"], [1, 0]),
    ],
)
def test_parquet_labels(tmp_path, given, more, classes, labels):
    put_table(tmp_path, given)
    found = load(tmp_path, more)
    assert (found.classes, found.labels.tolist(), len(found.pixels)) == (classes, labels, len(labels))
    assert any("without a label: 1 rows" in note for note in found.notes) == (len(labels) < len(given))


@pytest.mark.parametrize(
    ("labels", "names", "message"),
    [
        (["Cat", "cat", "dog"], None, 'holds both "Cat" and "cat"'),
        ([0, None, 1], None, "row 2, .* is not a label"),
        ([0, 2], ["a", "b"], "row 2, .* is not among 0 to 1"),
        ([-1, -1], ["a", "b"], "none of its rows has a label"),
    ],
)
def test_unclear_parquet_labels_are_refused(tmp_path, labels, names, message):
    put_table(tmp_path, labels, names=names)
    with pytest.raises(BadInput, match=message):
        load(tmp_path)


@pytest.mark.parametrize("within", ["", "data/"])
def test_hugging_faces_names_and_splits(tmp_path, within):
    for split, labels in (("train", [0, 2]), ("validation", [2]), ("test", [0, -1])):
        put_table(tmp_path, labels, f"{within}{split}-00000-of-00001", ["zebra", "ant", "Moth"])
    found = load(tmp_path)
    assert found.classes == ["zebra", "ant", "Moth"]
    assert (found.labels.tolist(), found.given_split.tolist()) == ([0, 0, 2, 2], [2, 0, 0, 1])
    assert load(tmp_path, "classes: [ant, Moth, zebra]").labels.tolist() == [2, 2, 1, 1]
