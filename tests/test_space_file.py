import json
import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from sweeper import BadInput
from sweeper.config.dimensions import Range
from sweeper.config.space import SpaceFile, load_space
from sweeper.config.yaml_file import dump
from tests.helpers import ROOT, planned, space, sweep, write


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return write(tmp_path_factory.mktemp("space"))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("space.surogate=log", 'space.surogate: unknown key. Did you mean "surrogate"?'),
        ("space.surrogate=[log, hinge]", 'space.surrogate[1]: "hinge" is not allowed.'),
        ("space.beta=[0.1, 0.2]", "may mean choices, or one value per expert"),
        ("space.beta={lefft: 0.1}", 'no expert "lefft". Did you mean "left"?'),
        ("space.beta=-1", 'space.beta: "-1" is not allowed: it must be greater than or equal to 0.'),
        ("space.lr={min: 0.1, max: 0.01}", "the smaller as min"),
        ("space.weight_decay={min: 0, max: 1, log: true}", "a log range needs a min above 0"),
        ("space.lr=.nan", "space.lr"),
        ("space.gce_alpha=1.5", "space.gce_alpha"),
        ("space.hidden={min: 8, max: 64}", "not a range"),
        ("space.n_experts=[1, 3]", "3 is more than the 2 experts"),
        ("space.seed=[0, 1]", "search.method: grid"),
        ("space.router=resnet4", "needs one column of images"),
        ("search.trials=true", "true is not a number"),
        ("search.trials=1000001", "less than or equal to 100000"),
        ("goal={budget: 1, accuracy: 0.9}", "different goals"),
        ("experts[0].price=", "experts[0].price: an expert needs a price"),
        ("experts.1.name=left", '"left" is taken'),
        ("experts.5.name=x", "there is no item"),
        (
            "experts[1].prediction=right_pred",
            'experts[1].prediction: no column "right_pred" in answers.parquet. Did you mean "right_prediction"?',
        ),
        ("data.label=", "data.label: required"),
        ("data.features=[x, LABEL]", 'data.features[1]: "LABEL" is the label'),
        ("data.features=left_prediction", 'a column of the expert "left"'),
        ("predictor.confidence=label", "is the label"),
        ("data.fractions=[0.5, 0.2, 0.2]", "add up to 0.9"),
        ("data.table=gone.parquet", "data.table: no file or folder"),
        ("trials", "write KEY=VALUE"),
    ],
)
def test_a_mistake_is_named_with_its_place(file, override, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        planned(file, override)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "data: required"),
        ("- 1", "is not a map"),
        ("name: a\nname: b", "line 2: not valid YAML"),
        ("data:\n\ttable: x", "line 2: not valid YAML"),
        ("data: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("a: " + "[" * 5000, "nested deeper"),
        ("#" * 200_000, "larger than the limit"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9)),
            "more than the limit",
        ),
    ],
    ids=lambda value: value[:16],
)
def test_a_file_that_is_no_space_file(tmp_path, text, message):
    (tmp_path / "costs.yaml").write_text(text)
    with pytest.raises(BadInput, match=message):
        load_space(tmp_path / "costs.yaml")


def test_values_mean_what_people_mean_by_them(file):
    overrides = [
        "space.lr={min: 1e-4, max: 1E-2, log: true}",
        "space.surrogate=GCE",
        "experts[0].name=no",
        "name=2027-01-02",
    ]
    spec = load_space(file, overrides)
    assert spec.space.lr == Range(1e-4, 1e-2, True)
    assert (spec.space.surrogate, spec.experts[0].name, spec.name) == (("gce",), "no", "2027-01-02")


@pytest.mark.parametrize(
    "override",
    [
        "space.beta=[{left: 0.1}, {right: [0, 1]}]",
        "space.beta={left: {min: 0, max: 1}}",
        "space.error_weight=[1, 2]",
        "space.experts=[[right], [left, right]]",
        "space.experts=[right]",
    ],
)
def test_a_space_is_stored_as_it_was_read(file, override):
    spec = load_space(file, [override])
    assert SpaceFile.model_validate(spec.model_dump(mode="json")) == spec


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 3) | st.floats() | st.sampled_from(["auto", "left", "log", "", "a:b"]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["min", "max", "log", "left"]), inner, max_size=3)
    ),
    max_leaves=5,
)
KEYS = [
    f"{name}.{key}"
    for name, value in SpaceFile.model_validate(space(name="x")).model_dump().items()
    if isinstance(value, dict)
    for key in value
]


@given(st.lists(st.tuples(st.sampled_from([*KEYS, "experts", "space", "name"]), VALUES), min_size=1, max_size=10))
def test_any_value_is_taken_or_refused_in_one_line(file, settings):
    for key, value in settings:
        try:
            assert load_space(file, [f"{key}={json.dumps(value)}"]).experts
        except BadInput as error:
            assert str(error).startswith(str(file)) and "\n" not in str(error)


@given(st.text())
def test_any_text_is_written_as_itself(text):
    assert YAML(typ="safe", pure=True).load(f"key: {dump(text)} # comment\n") == {"key": text}


def test_the_two_copies_of_the_example_differ_only_in_the_tables_path():
    packaged = (ROOT / "sweeper/example/costs.yaml").read_text()
    assert (ROOT / "costs.yaml").read_text() == packaged.replace("table: ", "table: sweeper/example/")
    assert (ROOT / "sweeper/example/fashion-mnist.parquet").stat().st_size < 3e6


def test_a_dry_run_and_bad_input_write_nothing(file):
    before = set(file.parent.iterdir())
    assert "900 rows to train" in sweep("--space", file, "--dry-run", cwd=file.parent)
    assert sweep("--space", file, "--set", "data.label=lable", cwd=file.parent, status=2).count("\n") == 1
    assert "already holds something else" in sweep("--space", file, "--out", ".", cwd=file.parent, status=2)
    assert set(file.parent.iterdir()) == before


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("sys.argv[1:] = ['--help']; cli.main()", "torch pyarrow pydantic"),
        ("sys.argv[1:] = ['--space', 'costs.yaml', '--set', 'x=1']; cli.main()", "torch pyarrow"),
        ("sweeper.load_router('run').route({'x': [0], 'small_prediction': [1], 'small_confidence': [0.5]})", "sklearn"),
    ],
)
def test_light_commands_import_nothing_heavy(searched, code, unwanted):
    script = (
        f"import atexit, sys, sweeper\nfrom sweeper import cli\natexit.register(lambda: print(*sys.modules))\n{code}"
    )
    result = subprocess.run([sys.executable, "-c", script], cwd=searched, capture_output=True, text=True)
    assert "Traceback" not in result.stderr
    assert "sweeper" in (modules := set(result.stdout.splitlines()[-1].split()))
    assert not modules & {"ray", "optuna", "mlflow", *unwanted.split()}
