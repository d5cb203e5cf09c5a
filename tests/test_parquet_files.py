import json
import resource

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sweeper import BadInput
from sweeper.table.source import open_table


def folder_of(root, parts):
    """`parts` maps paths to tables, or lists paths that each get one row."""
    parts = parts if isinstance(parts, dict) else {name: {"n": [n]} for n, name in enumerate(parts)}
    for name, table in parts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(table), root / name)
    return str(root)


def cells(source, name):
    return source.read([name])[name].values.to_pylist()


def test_a_dot_reaches_into_records_and_a_real_column_wins(tmp_path):
    image = {"bytes": b"png", "path": None}
    first = {"doc": [{"q": "a", "by": {"id": 1}, "n": 0}, None], "doc.n": [7, 8], "image": [image] * 2}
    second = {"doc": [{"q": "c", "size": {"bytes": 5}}], "doc.n": [9], "image": [image]}
    source = open_table(folder_of(tmp_path, {"0.parquet": first, "1.parquet": second}))
    assert source.leaves == ["doc.q", "doc.by.id", "doc.size.bytes", "doc.n", "image"]
    assert [cells(source, name) for name in source.leaves[:4]] == [
        ["a", None, "c"],
        [1, None, None],
        [None, None, 5],
        [7, 8, 9],
    ]
    assert source.find(" Doc.Q") == "doc.q"
    with pytest.raises(BadInput, match=r'Did you mean "doc\.by\.id"'):
        source.find("doc.by.idd")


@pytest.mark.parametrize(
    "names",
    [
        ["train-00000-of-00001.parquet", "validation-00000-of-00001.parquet", "test-00000-of-00001.parquet"],
        ["Training.parquet", "dev.parquet", "test2.parquet"],
        ["data/quiz_train.parquet", "data/quiz_val.parquet", "data/quiz_test.parquet"],
        ["train/0.parquet", "valid/0.parquet", "test/test-0.parquet"],
        ["dev/train-0.parquet", "dev/val-0.parquet", "dev/test-0.parquet"],
    ],
)
def test_the_parts_names_give_the_split(tmp_path, names):
    source = open_table(folder_of(tmp_path, names))
    assert source.split_column == "split" and source.leaves == ["n", "split"]
    assert dict(zip(cells(source, "n"), cells(source, "split"), strict=True)) == {
        0: "train",
        1: "validation",
        2: "test",
    }


@pytest.mark.parametrize(
    ("parts", "names"),
    [
        (["test-0.parquet", "test-1.parquet"], ["n"]),
        (["latest.parquet", "contest.parquet", "values.parquet"], ["n"]),
        (["env=dev/0.parquet", "env=prod/0.parquet"], ["n", "env"]),
        (["split=train/0.parquet", "split=test/0.parquet"], ["n", "split"]),
        ({"train.parquet": {"Split": ["test"]}, "more.parquet": {"Split": ["train"]}}, ["Split"]),
    ],
)
def test_other_names_give_no_split(tmp_path, parts, names):
    source = open_table(folder_of(tmp_path, parts))
    assert source.split_column is None and source.names == names


@pytest.mark.parametrize(
    ("odd", "message"), [("extra.parquet", "is not named after a split"), ("train/test.parquet", "names two splits")]
)
def test_a_part_of_unclear_split_is_refused(tmp_path, odd, message):
    with pytest.raises(BadInput, match=f'"{odd}" {message}'):
        open_table(folder_of(tmp_path, ["train-0.parquet", "test-0.parquet", odd]))


def labelled(names):
    label = {"_type": "ClassLabel", "names": names}
    features = {"label": label, "doc": {"gold": label}, "n": {"_type": "Value", "dtype": "int64"}}
    table = pa.table({"label": [1], "doc": [{"gold": 0}], "n": [5]})
    return table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})


def test_class_names_come_from_the_metadata_and_must_agree(tmp_path):
    source = open_table(folder_of(tmp_path, {"0.parquet": labelled(["no", "yes"])}))
    assert [source.class_names(name) for name in ("Label", "doc.gold", "n")] == [["no", "yes"], ["no", "yes"], None]
    assert cells(source, "label") == [1]
    with pytest.raises(BadInput, match="same class names"):
        open_table(folder_of(tmp_path, {"1.parquet": labelled(["yes", "no"])})).class_names("label")


def test_a_folder_may_hold_more_parts_than_can_be_open(tmp_path):
    folder = folder_of(tmp_path, [f"part-{n}.parquet" for n in range(1100)])
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(1024, before[0]), before[1]))
    try:
        assert cells(open_table(folder), "n") == list(range(1100))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


def test_a_null_partition_is_an_empty_cell(tmp_path):
    pq.write_to_dataset(pa.table({"n": [0, 1], "topic": [None, "a/b"]}), tmp_path, ["topic"])
    assert cells(open_table(str(tmp_path)), "topic") == [None, "a/b"]


@pytest.mark.parametrize("opened", ["", "table", "table/{data}"])
@pytest.mark.parametrize(
    ("log", "data", "message"),
    [
        ("_delta_log/0.json", "day=1", "_delta_log .* Delta Lake"),
        (".hoodie/hoodie.properties", "day=1", r"\.hoodie .* Hudi"),
        ("metadata/v1.metadata.json", "data", r"metadata\.json .* Iceberg"),
    ],
)
def test_a_table_that_keeps_its_old_rows_is_refused(tmp_path, opened, log, data, message):
    folder_of(tmp_path / "table" / data, ["old.parquet", "new.parquet"])
    (tmp_path / "table" / log).parent.mkdir()
    (tmp_path / "table" / log).touch()
    with pytest.raises(BadInput, match=message):
        open_table(str(tmp_path / opened.format(data=data)))
