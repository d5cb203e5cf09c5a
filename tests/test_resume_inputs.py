"""A change that is allowed on resume leaves the routers' inputs as they were."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from sweeper import BadInput
from sweeper.config.space import load_space
from sweeper.plan import make_plan
from sweeper.record.folder import RunFolder
from sweeper.record.resume import FREE_TO_CHANGE, continued
from sweeper.report.on_demand import findings_so_far
from tests.helpers import answers, planned, search, space, write

# A change for each key that may change. A new key needs an entry, which then shows that it leaves the inputs alone.
CHANGES = {
    "name": "renamed",
    "goal": "{error_price: 5}",
    "resources": "{cpus: 2}",
    "search.trials": 5,
    "search.timeout": 600,
    "data.table": "copy.parquet",
    "data.stray_answers": "wrong",
    "data.trusted": "[x, topic]",
    "data.by": "[topic, when]",
}


@pytest.fixture(scope="module")
def initial_run(tmp_path_factory):
    generator = np.random.default_rng(0)
    times = pd.Timestamp("2026-01-01") + pd.to_timedelta(generator.integers(90 * 86_400, size=400), unit="s")
    columns = answers(400) | {"when": times.astype(str), "topic": generator.choice(["a", "b", "c"], 400)}
    config = space(space={"epochs": 1}, search={"trials": 2, "prune": False})
    config["data"]["features"] = ["when", "x", "topic"]
    file = write(tmp_path_factory.mktemp("resume"), columns, config)
    shutil.copy(file.parent / "answers.parquet", file.parent / "copy.parquet")
    search(file)
    return file


@pytest.fixture
def config_file(initial_run, tmp_path):
    return shutil.copytree(initial_run.parent, tmp_path / "copy") / initial_run.name


def resume_without_training(file, *overrides):
    run_directory = RunFolder(file.parent / "run")
    plan, dataset = make_plan(load_space(file, overrides), file, run_directory)
    run_directory.write_manifest(continued(run_directory, plan, dataset))
    return run_directory, dataset


@pytest.mark.parametrize("key", sorted(FREE_TO_CHANGE))
def test_allowed_change_and_its_reversal_preserve_the_inputs(config_file, key):
    _, expected = planned(config_file)
    for overrides in ([f"{key}={CHANGES[key]}"], []):
        _, dataset = resume_without_training(config_file, *overrides)
        assert np.array_equal(dataset.data.inputs, expected.data.inputs)
        assert np.array_equal(dataset.data.outcomes.loss, expected.data.outcomes.loss)
        assert np.array_equal(dataset.keys, expected.keys)


def test_report_on_an_unfinished_run_is_unchanged_by_allowed_changes(config_file):
    run_directory, _ = resume_without_training(config_file, "search.trials=5")
    expected = findings_so_far(run_directory, run_directory.manifest())
    resume_without_training(config_file, *(f"{key}={value}" for key, value in CHANGES.items() if key != "goal"))
    assert findings_so_far(run_directory, run_directory.manifest()).pick == expected.pick


def test_trusting_a_time_feature_is_rejected_on_resume(config_file):
    with pytest.raises(BadInput, match=r'data\.trusted changed for the time feature "when"'):
        resume_without_training(config_file, "data.trusted=[when]")


def test_distrusting_a_time_feature_is_rejected_on_resume(config_file):
    shutil.rmtree(config_file.parent / "run")
    search(config_file, "data.trusted=[when]")
    resume_without_training(config_file, "data.trusted=[x, when]")
    with pytest.raises(BadInput, match=r'data\.trusted changed for the time feature "when"'):
        resume_without_training(config_file, "data.trusted=[x]")


@pytest.mark.parametrize(
    ("expert_sets", "other_sets"), [("[[left], [right]]", "[left, right]"), ("[left, right]", "[[left], [right]]")]
)
@pytest.mark.parametrize("is_stored_flat", [False, True])
def test_run_resumes_only_with_its_own_expert_sets(config_file, expert_sets, other_sets, is_stored_flat):
    shutil.rmtree(config_file.parent / "run")
    run_directory = search(config_file, f"space.experts={expert_sets}").folder
    if is_stored_flat:  # As format 2 wrote both.
        manifest = run_directory.manifest()
        flat_space = manifest.space["space"] | {"experts": ["left", "right"]}
        run_directory.write_manifest(replace(manifest, space=manifest.space | {"space": flat_space}))
    with pytest.raises(BadInput, match=r"space\.experts was"):
        resume_without_training(config_file, f"space.experts={other_sets}")
    resume_without_training(config_file, f"space.experts={expert_sets}")
    assert (
        run_directory.manifest().spec().space.experts
        == load_space(config_file, [f"space.experts={expert_sets}"]).space.experts
    )


@pytest.mark.parametrize("override", ["data.where={topic: [a, b]}", "data.types={topic: text}"])
def test_change_to_how_the_table_is_read_is_rejected_on_resume(config_file, override):
    with pytest.raises(BadInput, match="holds a sweep of another space"):
        resume_without_training(config_file, override)
