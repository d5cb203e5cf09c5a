"""The space that a run stores, and that `--cluster` sends to the head, is the space that the user wrote."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweeper import BadInput
from sweeper.config.dimensions import Range
from sweeper.config.space import SpaceFile, load_space
from tests.helpers import space

NAMES = ["a", "b", "min", "max", "log", "any", "auto", "7", "true", "x, y", "é: #"]
NUMBERS = st.sampled_from([1e-05, 0.25, 1, 2.0, 30])


def make_config(expert_names, **dimensions):
    experts = [{"name": name, "prediction": f"p{index}", "price": 1} for index, name in enumerate(expert_names)]
    return space(name="sweep", experts=experts, space=dimensions)


def make_choices(values):
    return values | st.lists(values, min_size=1, max_size=3)


@st.composite
def draw_config(draw):
    expert_names = draw(st.lists(st.sampled_from(NAMES), min_size=1, max_size=4, unique=True))
    names = st.sampled_from(expert_names)
    ranges = st.builds(
        lambda a, b, log: {"min": min(a, b), "max": max(a, b), "log": log}, NUMBERS, NUMBERS, st.booleans()
    )
    dimension = make_choices(NUMBERS) | ranges
    expert_maps = st.lists(st.dictionaries(names, dimension, min_size=1), min_size=1, max_size=2)
    optional_keys = {
        "experts": st.just("any") | make_choices(make_choices(names)),
        "beta": st.just("auto") | NUMBERS | ranges | expert_maps,
        "error_weight": dimension | expert_maps,
        "lr": dimension,
        "hidden": make_choices(st.integers(1, 64)),
        "answer": make_choices(st.sampled_from(["expert", "combined"])),
    }
    config = make_config(expert_names, **draw(st.fixed_dictionaries({}, optional=optional_keys)))
    config["data"]["where"] = draw(st.dictionaries(names, make_choices(names | NUMBERS | st.booleans()), max_size=2))
    config["predictor"]["correct"] = "small_grade"
    config["data"]["grades"] = draw(st.dictionaries(names, st.sampled_from([0, 1, None]), max_size=2))
    return config


@settings(max_examples=150)
@given(draw_config())
def test_stored_space_round_trips(tmp_path_factory, raw_config):
    config = SpaceFile.model_validate(raw_config)
    stored = config.model_dump(mode="json")
    file = tmp_path_factory.getbasetemp() / "round-trip.yaml"
    file.write_text(json.dumps(stored, ensure_ascii=False), encoding="utf-8")
    assert SpaceFile.model_validate(stored) == config
    assert load_space(file) == config


@pytest.mark.parametrize(
    ("expert_names", "beta", "expected"),
    [
        (["max", "b"], {"max": 0.5}, ({"max": (0.5,)},)),
        (["max", "b"], {"max": 0.5, "b": 1}, ({"max": (0.5,), "b": (1.0,)},)),
        (["max", "b"], {"min": 0.5, "max": 1}, (Range(0.5, 1.0, False),)),
        (["max", "min"], {"min": 0.5, "max": 1}, (Range(0.5, 1.0, False),)),
        (["max", "min"], [{"min": 0.5, "max": 1}], ({"min": (0.5,), "max": (1.0,)},)),
    ],
)
def test_expert_may_be_named_like_a_range_key(expert_names, beta, expected):
    assert SpaceFile.model_validate(make_config(expert_names, beta=beta)).space.beta == expected


def test_incomplete_range_is_still_reported_as_a_range(tmp_path):
    (tmp_path / "costs.yaml").write_text(json.dumps(make_config(["a"], beta={"max": 1})))
    with pytest.raises(BadInput, match="a range needs both min and max"):
        load_space(tmp_path / "costs.yaml")
