"""A Python rename either keeps the on-disk name or fails, and no unknown key is ignored."""

import dataclasses
import hashlib
import json
import shutil
import typing
from dataclasses import dataclass

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from sweeper import BadInput, load_router, plain
from sweeper.combining.opinions import OpinionReader
from sweeper.config.dimensions import Range
from sweeper.config.space import SpaceFile
from sweeper.features.kinds import FEATURE_KINDS
from sweeper.features.length_prices import LengthPrices
from sweeper.features.ridge import Ridge
from sweeper.features.wide import WideNumbers
from sweeper.features.words import Vocabulary
from sweeper.record.findings import read_findings
from sweeper.record.folder import Manifest, RunFolder
from sweeper.results.findings import Findings, Part
from sweeper.routing.holdout import HoldoutMetrics
from sweeper.routing.points import Expected
from sweeper.routing.policy import POLICY_TYPES
from sweeper.routing.stored import Rehearsal
from sweeper.schemas import SCHEMAS, Schema
from sweeper.search.space import SearchSpace
from sweeper.search.trial import Trial
from tests.helpers import ROOT, space

JSON_ROOT_TYPES = (Manifest, Trial, Findings, OpinionReader, LengthPrices, *POLICY_TYPES, *FEATURE_KINDS)
TENSOR_TYPES = (Vocabulary, Ridge, WideNumbers, Rehearsal, Expected, HoldoutMetrics)


def find_record_types(annotation):
    """Yield the dataclasses and named tuples that a value of type `annotation` may hold, at any depth."""
    children = typing.get_args(annotation)
    if dataclasses.is_dataclass(annotation) or hasattr(annotation, "_fields"):
        yield annotation
        children = typing.get_type_hints(annotation).values()
    for child in children:
        yield from find_record_types(child)


def test_every_stored_class_matches_its_schema_and_every_schema_is_used():
    record_types = {nested for root in JSON_ROOT_TYPES for nested in find_record_types(root)} | set(TENSOR_TYPES)
    stored_names = sorted(plain.get_schema(record_type).stored_name for record_type in record_types)
    assert stored_names == sorted({schema.stored_name for schema in SCHEMAS.values()})


def test_renamed_class_and_field_keep_their_stored_names(monkeypatch):
    @dataclass(frozen=True)
    class LossSpec:
        worst: float = 1.0
        typical_error: float = 1.0

    @dataclass(frozen=True)
    class Outer:
        items: typing.Sequence[LossSpec]

    schema = Schema("Ruler", "unit worst", class_name="LossSpec", renamed_fields={"unit": "typical_error"})
    monkeypatch.setitem(SCHEMAS, "LossSpec", schema)
    monkeypatch.setitem(SCHEMAS, "Outer", Schema("Outer", "items"))
    record = LossSpec(typical_error=50.0)
    stored = {"unit": 50.0, "worst": 1.0}
    assert plain.to_plain(Outer([record])) == {"items": [stored]}
    assert plain.from_plain(Outer, {"items": [stored]}) == Outer([record])
    assert plain.serialize_with_class(record) == {"class": "Ruler", **stored}
    assert plain.deserialize_with_class([Outer, LossSpec], {"class": "Ruler", **stored}) == record
    assert plain.get_stored_fields(record) == stored
    assert plain.build_from_stored_fields(LossSpec, stored) == record
    assert plain.compute_digest((record,)) == hashlib.sha256(b"(Ruler(unit=50.0, worst=1.0),)").hexdigest()[:16]
    with pytest.raises(ValueError, match=r"Outer\.items\.0\.typical_error: unknown key"):
        plain.from_plain(Outer, {"items": [{"typical_error": 50.0}]})


@pytest.mark.parametrize(
    ("class_name", "field_names", "message"),
    [
        ("Estimate", ["value", "half_width"], "Estimate has the fields"),
        ("Estimate", ["value", "margin", "row_count"], "Estimate has the fields"),
        ("Interval", ["value", "margin"], "Interval has no schema"),
    ],
)
def test_change_without_a_schema_change_raises(class_name, field_names, message):
    record_type = dataclasses.make_dataclass(class_name, [(name, float, 0.0) for name in field_names])
    with pytest.raises(TypeError, match=message):
        plain.from_plain(record_type, {"value": 1.0})
    with pytest.raises(TypeError, match=message):
        plain.to_plain(record_type())


def test_reordered_named_tuple_raises():
    class CurvePoint(typing.NamedTuple):
        merit: float
        cost: float

    with pytest.raises(TypeError, match="CurvePoint has the fields"):
        plain.get_schema(CurvePoint)


@given(st.floats(), st.none() | st.integers(), st.none() | st.text(), st.floats(), st.booleans())
def test_digest_notation_is_that_of_existing_mlflow_stores(share, trial, model, offset, combines):
    part_text = f"Part(share={share!r}, trial={trial!r}, model={model!r}, offset={offset!r}, combines={combines!r})"
    expected = hashlib.sha256(f"([{part_text}], (), ({share!r},))".encode()).hexdigest()[:16]
    assert plain.compute_digest(([Part(share, trial, model, offset, combines)], (), (share,))) == expected


def test_digest_rejects_a_value_whose_notation_may_change():
    with pytest.raises(TypeError, match="float64 has no stable notation"):
        plain.compute_digest((np.float64(1),))


@pytest.fixture
def run_directory(tmp_path):
    return shutil.copytree(ROOT / "tests/stored/format-2-combiner/run", tmp_path / "run")


@pytest.mark.parametrize(
    ("file_name", "location"),
    [
        *(("run.json", location) for location in ([], ["yardstick"])),
        *(("findings.json", location) for location in ([], ["verdict", "cost"], ["frontier", 0, "parts", 0])),
        *(("router/router.json", location) for location in ([], ["yardstick"], ["policies", 0], ["encoder"])),
        *(("router/router.json", ["encoder", *location]) for location in (["features", 0], ["outputs", 0])),
        *(("router/router.json", ["combiner", *location]) for location in ([], ["reader", "spelling"])),
    ],
)
def test_unknown_key_in_a_file_is_rejected(run_directory, file_name, location):
    path = run_directory / file_name
    content = target = json.loads(path.read_text())
    for key in location:
        target = target[key]
    target["surplus"] = 1
    path.write_text(json.dumps(content))
    readers = {"run.json": lambda directory: RunFolder(directory).manifest(), "findings.json": read_findings}
    with pytest.raises(BadInput, match=r"\.surplus: unknown key"):
        readers.get(file_name, load_router)(run_directory)


@pytest.mark.parametrize("group", ["encoder", "rehearsal"])
def test_unknown_tensor_is_rejected(run_directory, group):
    index_path = run_directory / "router/router.json"
    index = json.loads(index_path.read_text())
    tensors = safetensors.numpy.load_file(index_path.with_name(index["weights"]))
    content = safetensors.numpy.save(tensors | {f"{group}/surplus": np.zeros(1)})
    index["weights"] = f"weights-{hashlib.sha256(content).hexdigest()[:16]}.safetensors"
    index_path.with_name(index["weights"]).write_bytes(content)
    index_path.write_text(json.dumps(index))
    with pytest.raises(BadInput, match=r"\.surplus: unknown key"):
        load_router(run_directory)


@pytest.mark.parametrize(
    ("dimensions", "shortlist", "expected_names"),
    [
        ({}, None, {"setting", "surrogate", "n_experts", "error_price", "beta 0 left factor"}),
        ({}, (1, 2), {"n shortlisted"}),
        ({"experts": "any"}, None, {"uses left", "uses right"}),
        ({"experts": [["left"], ["right"]]}, None, {"experts"}),
        ({"beta": [{"left": 0.1}, {"left": [0.2, 0.3]}]}, None, {"beta among (0, 1)", "beta 1 left"}),
        ({"error_weight": [1, 2], "surrogate": "gce"}, None, {"error_weight 0 left", "gce_alpha"}),
        (
            {"router": ["linear", "mlp"], "answer": ["expert", "combined"]}
            | {name: [1, 2] for name in ("hidden", "batch_size", "epochs", "max_calls", "lr", "weight_decay")},
            None,
            {"router", "answer", "hidden", "batch_size", "epochs", "max_calls", "lr", "weight_decay"},
        ),
    ],
)
def test_stored_names_of_a_trials_draws_are_unchanged(dimensions, shortlist, expected_names):
    config = space(space=dimensions | ({"max_calls": 2} if shortlist else {}), name="test")
    config["experts"].append({"name": "third", "prediction": "third_prediction", "price": 4})
    search_space = SearchSpace(SpaceFile.model_validate(config), [0, 1, 3, 4], [5, 10], [1] * 4, shortlist=shortlist)
    names = set()

    def choose_last(name, dimension, start):
        names.add(name)
        return dimension.max if isinstance(dimension, Range) else 0 if name == "experts" else len(dimension) - 1

    for error_price_index in (0, None):
        search_space.draw(choose_last, error_price_index)
    assert expected_names <= names
