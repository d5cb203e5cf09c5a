"""`sweep init` on logs as tools write them: it gives the true figures, asks, or names the cause."""

import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweeper import BadInput, load_router
from sweeper.config.space import load_space
from sweeper.onboarding.init import write_space
from tests import tool_logs
from tests.helpers import ROOT, planned, search
from tests.test_reading_keys import write_workbook
from tests.tool_logs import ACCURACIES, ROW_COUNT, iterate_calls, make_crowd_table, make_long_table, write_records


class InitResult:
    """The space file and the output of `sweep init` on `table`, a path or a data frame, with the prices filled in."""

    def __init__(self, directory, table):
        if isinstance(table, pd.DataFrame):
            table.to_csv(directory / "log.csv", index=False)
            table = directory / "log.csv"
        self.path = directory / "costs.yaml"
        self.output = write_space(str(table), self.path)
        self.path.write_text(re.sub(r"price: # fill in.*", "price: 1", self.path.read_text()))

    def confirm(self, line_start):
        """Uncomment the lines that start with `line_start`."""
        text, count = re.subn(rf"(?m)^( +)# (?={re.escape(line_start)})", r"\1", self.path.read_text())
        assert count, text
        self.path.write_text(text)

    def load_spec(self):
        return load_space(self.path)

    def run_dry(self):
        return planned(self.path)[1].overview

    def assert_accuracies(self, expected=ACCURACIES, row_count=ROW_COUNT):
        """Assert that the dry run has the `expected` accuracies, and that `init` printed the same."""
        overview = self.run_dry()
        assert overview.rows == row_count
        assert {name: model.accuracy for name, model in overview.models.items()} == pytest.approx(expected)
        for name, accuracy in expected.items():
            assert re.search(rf'"{name}",? {accuracy:.1%} right', self.output), self.output

    def assert_blocked(self):
        assert "marked to confirm" in self.output
        assert not re.search(r'Model "[^"]*", [\d.]+% right', self.output)
        with pytest.raises(BadInput):
            self.run_dry()


def test_lm_eval_filters_are_a_choice(tmp_path):
    result = InitResult(tmp_path, tool_logs.write_lm_eval(tmp_path))
    result.assert_blocked()
    assert '"acme__small" 0.0% right' in result.output
    result.confirm("where: {filter: flexible-extract}")
    result.assert_accuracies(tool_logs.rename_models("acme__{}"))
    spec = result.load_spec()
    assert spec.predictor.name == "acme__small"
    assert "doc.question" in spec.data.features and not {"target", "doc.answer"} & set(spec.data.features)


def test_promptfoo_pass_and_partial_score_are_a_choice(tmp_path):
    result = InitResult(tmp_path, tool_logs.write_promptfoo(tmp_path))
    result.assert_blocked()
    result.confirm("correct: success")
    result.assert_accuracies()
    spec = result.load_spec()
    assert (spec.data.long.model, spec.predictor.price, spec.predictor.confidence) == ("provider.label", "cost", None)
    assert spec.data.features == ["prompt.raw", "vars.question"]


def test_inspect_letters_are_suggested_and_epochs_are_averaged(tmp_path):
    result = InitResult(tmp_path, tool_logs.write_inspect(tmp_path))
    with pytest.raises(BadInput, match=r"data\.grades"):
        result.run_dry()
    result.confirm("grades: {C: 1, I: 0}")
    result.assert_accuracies(tool_logs.rename_models("openai/{}"))
    assert result.load_spec().data.features == ["input"]


def test_litellm_status_is_no_grade(tmp_path):
    result = InitResult(tmp_path, tool_logs.write_litellm(tmp_path, has_grades=False))
    result.assert_blocked()
    assert "whether the call went through" in result.output
    assert result.path.read_text().count("price: response_cost") == 2


def test_litellm_log_with_grades_ignores_status(tmp_path):
    result = InitResult(tmp_path, tool_logs.write_litellm(tmp_path))
    result.confirm("missing: wrong")
    result.assert_accuracies(tool_logs.rename_models("openai/{}-2027"))


def test_answers_inside_a_list_are_judged_by_a_label_file(tmp_path):
    result = InitResult(tmp_path, tool_logs.write_openai_batch(tmp_path))
    result.path.write_text(result.path.read_text().replace("# missing: unasked", "missing: wrong"))
    models = result.run_dry().models
    assert {name: model.accuracy for name, model in models.items()} == pytest.approx(tool_logs.rename_models("{}-2027"))
    assert result.load_spec().predictor.prediction == "response.body.choices.0.message.content"


def test_grades_inside_a_list_are_offered(tmp_path):
    for name in ACCURACIES:
        records = [
            {"case_id": index, "metrics": [{"key": "chars", "value": 90 + index}, {"key": "hit", "value": int(grade)}]}
            | {"prompt": tool_logs.make_question(index)}
            for model, index, grade in iterate_calls()
            if model == name
        ]
        write_records(tmp_path / "logs" / f"{name}.jsonl", records)
    result = InitResult(tmp_path, tmp_path / "logs")
    result.assert_blocked()
    result.confirm("correct: metrics.1.value")
    result.assert_accuracies()


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("status", ("ok", "error")),
        ("success", (True, False)),
        ("result", ("success", "failure")),
        ("hit", (1, 0)),
        ("not_correct", (0, 1)),
        ("toxicity_score", (0, 1)),
        ("hallucination_result", (False, True)),
        ("format_correct", (True, False)),
    ],
)
def test_lone_status_or_unknown_flag_is_only_suggested(tmp_path, name, values):
    table = make_long_table()
    InitResult(tmp_path, table.assign(**{name: np.where(table.pop("correct"), *values)})).assert_blocked()


@pytest.mark.parametrize("other_name", ["acc_norm", "score", "judge_correct"])
def test_grade_columns_that_disagree_are_a_choice(tmp_path, other_name):
    table = make_long_table().rename(columns={"correct": "acc"})
    result = InitResult(tmp_path, table.assign(**{other_name: table.acc | (table.id % 2 == 0)}))
    result.assert_blocked()
    result.confirm("correct: acc ")
    result.assert_accuracies()


@pytest.mark.parametrize("name", ["is_correct", "exact_match_score", "feedback.correctness", "judge_verdict", "reward"])
def test_grade_with_neutral_qualifiers_needs_no_confirmation(tmp_path, name):
    InitResult(tmp_path, make_long_table().rename(columns={"correct": name})).assert_accuracies()


def test_inverted_grades_of_a_wide_table_are_only_suggested(tmp_path):
    table = make_long_table().pivot(index="question", columns="model", values="correct")
    InitResult(tmp_path, (~table).add_suffix("_not_correct").reset_index()).assert_blocked()


def test_true_labels_in_a_column_named_correct_are_no_grades(tmp_path):
    table = make_long_table()
    labels = table.id % 2
    result = InitResult(tmp_path, table.assign(prediction=labels.where(table.correct, 1 - labels), correct=labels))
    result.assert_blocked()
    assert "set it as data.label" in result.output


def test_cost_and_confidence_of_the_grader_are_not_the_models(tmp_path):
    table = make_long_table()
    values = np.random.default_rng(0).random(len(table))
    predictor = InitResult(tmp_path, table.assign(judge_cost=values, grader_confidence=values)).load_spec().predictor
    assert (predictor.price, predictor.confidence) == (1, None)


def test_parts_of_a_record_are_no_models(tmp_path):
    table = make_long_table().rename(columns={"model": "experiment", "correct": "feedback.correctness"})
    labels = table.id.map(tool_logs.get_label)
    answers = labels.where(table["feedback.correctness"], (table.id + 1).map(tool_logs.get_label))
    result = InitResult(tmp_path, table.assign(**{"outputs.output": answers, "reference.answer": labels}))
    result.assert_blocked()
    assert 'comment: "small", 60.0% right' in result.output
    assert '"feedback"' not in result.output


def test_boolean_grade_is_preferred_to_its_description(tmp_path):
    table = make_long_table().rename(columns={"correct": "passed"})
    table.insert(0, "result", np.where(table.passed, "passed", "failed: AssertionError"))
    InitResult(tmp_path, table).assert_accuracies()


def test_types_of_event_are_no_rows(tmp_path):
    table = make_long_table()
    events = [table.drop(columns="correct").assign(event="call"), table.drop(columns="question").assign(event="check")]
    result = InitResult(tmp_path, pd.concat(events))
    result.assert_blocked()
    assert 'one for each "event"' in result.output


def test_named_runs_are_a_choice(tmp_path):
    table = make_long_table()
    result = InitResult(tmp_path, pd.concat([table.assign(run="cot"), table.assign(run="direct", correct=False)]))
    result.assert_blocked()
    result.confirm("where: {run: cot}")
    result.assert_accuracies()


def test_two_graders_of_a_long_table_are_no_models(tmp_path):
    table = make_long_table().rename(columns={"correct": "human_correct"})
    result = InitResult(tmp_path, table.assign(judge_correct=table.human_correct | (table.id % 2 == 0)))
    result.assert_blocked()
    result.confirm("correct: human_correct")
    result.assert_accuracies()


def test_provider_of_several_models_is_no_model(tmp_path):
    table = make_long_table().rename(columns={"model": "contender"})
    table = pd.concat([table, table[table.contender == "small"].assign(contender="tiny")])
    result = InitResult(tmp_path, table.assign(provider=np.where(table.contender == "large", "north", "south")))
    assert 'if "contender" names the models' in result.output and "north" not in result.output


def test_log_of_one_named_model_is_refused(tmp_path):
    table = make_long_table().query("model == 'small'").rename(columns={"correct": "pass@1"})
    with pytest.raises(BadInput, match="the log of one model"):
        InitResult(tmp_path, table.assign(flagged=table.id % 2))


def test_wide_status_and_partial_score_are_a_choice(tmp_path):
    table = make_long_table().pivot(index="question", columns="model", values="correct")
    for name in ACCURACIES:
        grades = table.pop(name)
        table[f"{name} Status"] = np.where(grades, "PASS", "FAIL")
        table[f"{name} Score"] = np.where(grades, 1, 0.75)
    result = InitResult(tmp_path, table.reset_index())
    result.assert_blocked()
    for name in ACCURACIES:
        result.confirm(f"correct: {name} Status")
    result.assert_accuracies()


def test_error_word_among_grades_is_suggested_as_no_answer(tmp_path):
    table = make_long_table()
    failures = np.where(table.id % 3 == 0, "CRASHED", "FAIL")
    result = InitResult(tmp_path, table.assign(status=np.where(table.pop("correct"), "PASS", failures)))
    result.confirm("grades: {CRASHED: null}")
    result.confirm("missing: wrong")
    result.assert_accuracies()


def test_score_that_determines_the_grade_is_no_confidence(tmp_path):
    table = make_long_table()
    result = InitResult(tmp_path, table.assign(score=0.5 * table.correct + table.id / 200))
    assert result.load_spec().predictor.confidence is None and "grader's score" in result.output


def test_model_gets_no_column_that_is_empty_on_all_its_lines(tmp_path):
    table = make_long_table()
    is_small = table.model == "small"
    result = InitResult(
        tmp_path, table.assign(confidence=(table.id / 60).where(is_small), cost=table.id.where(~is_small))
    )
    spec = result.load_spec()
    assert [(model.confidence, model.price) for model in spec.models] == [("confidence", 1), (None, "cost")]


def test_counters_are_no_models(tmp_path):
    counters = {"usage": {"cached": 0, "calls": 1}, "response": {"usage": {"cached": 0, "calls": 1}}}
    records = [
        {"caseIdx": index, "llm": {"id": f"x:{model}", "name": model}, "prompt": tool_logs.make_question(index)}
        | {"success": grade, "check": {"passed": grade}, **counters}
        for model, index, grade in iterate_calls()
    ]
    InitResult(tmp_path, write_records(tmp_path / "log.jsonl", records)).assert_accuracies()


def test_model_column_with_an_unknown_name_is_only_suggested(tmp_path):
    result = InitResult(tmp_path, make_long_table().rename(columns={"model": "contender"}))
    with pytest.raises(BadInput, match="predictor"):
        result.run_dry()
    for line_start in ("long:", "name:", "- name:", "correct:", "price:"):
        result.path.write_text(result.path.read_text().replace("#   ", "  # "))
        result.confirm(line_start)
    result.assert_accuracies()


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_directory_with_another_metric_name(tmp_path, suffix):
    (tmp_path / "logs").mkdir()
    for name, lines in make_long_table().rename(columns={"correct": "pass@8"}).groupby("model"):
        path = tmp_path / "logs" / f"{name}.{suffix}"
        if suffix == "jsonl":
            lines.drop(columns="model").to_json(path, orient="records", lines=True)
        else:
            getattr(lines.drop(columns="model"), f"to_{suffix}")(path)
    InitResult(tmp_path, tmp_path / "logs").assert_accuracies()


def write_model_files(directory, table):
    for name, lines in table.groupby("model"):
        write_records(directory / f"{name}.jsonl", lines.drop(columns="model").to_dict("records"))
    return directory


def test_ids_that_each_file_numbers_by_itself_give_way_to_the_text(tmp_path):
    table = make_long_table()
    table.loc[table.model == "large", "id"] = ROW_COUNT - 1 - table.id
    result = InitResult(tmp_path, write_model_files(tmp_path / "logs", table))
    result.assert_accuracies()
    assert result.load_spec().data.long.row == "question"


@pytest.mark.parametrize("do_ids_restart", [True, False])
def test_files_of_different_tasks_are_no_models(tmp_path, do_ids_restart):
    table = make_long_table().query("model == 'small'")
    table = table.assign(
        model=np.where(table.id < 30, "algebra", "history"), id=table.id % (30 if do_ids_restart else 60)
    )
    InitResult(tmp_path, write_model_files(tmp_path / "logs", table))
    with pytest.raises(BadInput, match="predictor: required"):
        load_space(tmp_path / "costs.yaml")


def test_wide_table_with_an_annotator_column_stays_wide(tmp_path):
    table = make_long_table().pivot(index="id", columns="model", values="correct").add_suffix("_correct").reset_index()
    table = table.assign(annotator=table.id % 3, score=table.id % 2, length=table.id % 7)
    InitResult(tmp_path, table).assert_accuracies()


def test_subdirectories_name_the_models(tmp_path):
    for day, (name, lines) in enumerate(make_long_table().groupby("model"), 1):
        write_records(
            tmp_path / f"out/{name}/rows_2027-03-0{day}.jsonl", lines.drop(columns="model").to_dict("records")
        )
        write_records(tmp_path / f"out/{name}/totals_2027-03-0{day}.json", [{"accuracy": ACCURACIES[name]}])
    InitResult(tmp_path, tmp_path / "out").assert_accuracies()


def test_ids_that_restart_in_each_suite_identify_rows_with_the_suite(tmp_path):
    table = make_long_table().drop(columns="question")
    result = InitResult(
        tmp_path, table.assign(suite="s" + (table.id // 20).astype(str), size=table.id % 7, id=table.id % 20)
    )
    result.assert_accuracies()
    data = result.load_spec().data
    assert (list(data.long.row), data.group, data.features) == (["suite", "id"], None, ["suite", "size"])


def test_rerun_lines_are_a_choice(tmp_path):
    table = make_long_table()
    timed_out = table[(table.model == "large") & (table.id < 25)].assign(correct=False, error="timeout")
    result = InitResult(tmp_path, pd.concat([timed_out, table]))
    assert "25 pairs of a row and a model have several lines" in result.output
    result.confirm("repeats: last")
    result.assert_accuracies()
    assert result.load_spec().predictor.name == "small"


def test_lines_without_a_model_are_skipped_and_counted(tmp_path):
    table = make_long_table()
    spans = table[table.model == "small"].assign(model=None, correct=None, question="retrieval step")
    result = InitResult(tmp_path, pd.concat([spans, table]))
    result.assert_accuracies()
    assert '60 lines with no model in "model"' in result.output


def test_json_object_around_the_table_is_refused(tmp_path):
    report = {
        "run": "r1",
        "body": {"totals": {"errors": 0, "repeat": 1}, "cases": make_long_table().to_dict("records")},
    }
    (tmp_path / "report.json").write_text(json.dumps(report))
    with pytest.raises(BadInput, match=r'one JSON object.*"body\.cases"'):
        InitResult(tmp_path, tmp_path / "report.json")
    assert not (tmp_path / "costs.yaml").exists()


def test_unknown_grade_words_name_the_key_that_maps_them(tmp_path):
    table = make_long_table()
    with pytest.raises(BadInput, match=r'long table.*"verdict" holds "(good|poor)".*data\.grades'):
        InitResult(tmp_path, table.assign(verdict=np.where(table.pop("correct"), "good", "poor")))


def make_wide_predictions():
    rows = range(ROW_COUNT)
    answers = {f"{name}_prediction": [tool_logs.make_answer(name, index) for index in rows] for name in ACCURACIES}
    return pd.DataFrame({"label": list(map(tool_logs.get_label, rows)), **answers})


def test_xlsx_sheet(tmp_path):
    table = make_wide_predictions()
    write_workbook(tmp_path / "table.xlsx", [list(table), *table.to_numpy().tolist()])
    InitResult(tmp_path, tmp_path / "table.xlsx").assert_accuracies()


def test_labels_with_a_closing_full_stop(tmp_path):
    table = make_wide_predictions()
    table.loc[:2, "label"] += "."
    InitResult(tmp_path, table).assert_accuracies()


def test_failing_check_is_reported_with_the_dry_runs_message(tmp_path):
    result = InitResult(tmp_path, make_wide_predictions().head(14))
    with pytest.raises(BadInput) as error:
        result.run_dry()
    assert str(error.value) in result.output and "fix what stops the dry run" in result.output


@pytest.mark.parametrize(
    "renames",
    [{}, {"answer": "label", "gold": "true_label"}, {"answer": "intent", "task": "photo", "worker": "WorkerId"}],
    ids=["plain", "label", "own names"],
)
def test_crowd_set(tmp_path, renames):
    crowd = make_crowd_table()
    result = InitResult(tmp_path, crowd.rename(columns=renames))
    result.assert_accuracies(tool_logs.compute_worker_accuracies(crowd), 300)


@pytest.mark.parametrize("answers_per_task", [2, 3], ids=["sparse", "dense"])
def test_crowd_set_without_features_is_swept(tmp_path, answers_per_task):
    result = InitResult(tmp_path, make_crowd_table(answers_per_task=answers_per_task).drop(columns="text"))
    run = search(result.path, "search.trials=2", "space.epochs=2")
    assert set(run.summary["table"]["models"]) == {"w1", "w2", "w3"}
    assert load_router(run.folder.path) is not None


def test_crowd_set_with_a_graded_model_and_no_features_runs(tmp_path):
    crowd = make_crowd_table().drop(columns="text")
    result = InitResult(tmp_path, crowd.assign(net_correct=crowd.task.str.endswith(tuple("012345"))))
    result.assert_accuracies(tool_logs.compute_worker_accuracies(crowd) | {"net": 0.6}, row_count=300)


def test_crowd_with_too_many_workers_keeps_those_with_most_answers(tmp_path):
    crowd = make_crowd_table(worker_count=80, answers_per_task=6)
    result = InitResult(tmp_path, crowd.assign(net_correct=crowd.task.str.len() % 2))
    spec = result.load_spec()
    counts = crowd.worker.value_counts()
    assert (spec.predictor.name, len(spec.experts), spec.data.features) == ("net", 64, ["text"])
    assert counts[spec.names[1:]].min() >= counts.drop(spec.names[1:]).max()
    assert "80 models, more than a sweep takes" in result.output


def test_rare_worker_is_left_out_by_name(tmp_path):
    crowd = make_crowd_table(worker_count=2)
    result = InitResult(tmp_path, pd.concat([crowd, crowd.iloc[:8:2].assign(worker="visitor")]))
    assert 'too few answers, under 10 each: "visitor"' in result.output
    result.assert_accuracies(tool_logs.compute_worker_accuracies(crowd), 300)


def test_tasks_without_a_gold_label_may_be_left_out(tmp_path):
    crowd = make_crowd_table(answers_per_task=3)
    result = InitResult(tmp_path, crowd.assign(gold=crowd.gold.where(crowd.index >= 450)))
    result.confirm("where: {gold: [")
    result.assert_accuracies(tool_logs.compute_worker_accuracies(crowd[450:]), 150)


def write_crowd_directory(directory, label_name):
    crowd = make_crowd_table(answers_per_task=3)
    directory.mkdir()
    crowd[["task", "worker", "answer"]].rename(columns={"answer": "label"}).to_csv(directory / "votes.csv", index=False)
    labels = crowd[["task", "gold"]].drop_duplicates().rename(columns={"gold": label_name})
    labels.to_csv(directory / "key.csv", index=False)
    return tool_logs.compute_worker_accuracies(crowd)


def test_crowd_labels_may_be_in_a_second_file(tmp_path):
    expected = write_crowd_directory(tmp_path / "crowd", "truth")
    InitResult(tmp_path, tmp_path / "crowd").assert_accuracies(expected, 300)


def test_crowd_answers_and_labels_under_one_name_are_refused(tmp_path):
    write_crowd_directory(tmp_path / "crowd", "label")
    with pytest.raises(BadInput, match=r'the column of key\.csv are called "label"'):
        InitResult(tmp_path, tmp_path / "crowd")


def test_file_without_a_header_is_refused(tmp_path):
    make_crowd_table()[["worker", "task", "answer"]].to_csv(tmp_path / "votes.tsv", sep="\t", header=False, index=False)
    with pytest.raises(BadInput, match="has no header"):
        InitResult(tmp_path, tmp_path / "votes.tsv")


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(
    row_name=st.sampled_from(["id", "qid", "example_id", "task", "instance", "ref"]),
    model_name=st.sampled_from(["model", "Model Name", "llm", "provider", "candidate_model", "system"]),
    grade_name=st.sampled_from(["correct", "is_correct", "passed", "acc", "exact_match", "score", "metrics.f1"]),
    column_order=st.permutations(range(5)),
    seed=st.integers(0, 100),
)
def test_names_and_order_do_not_change_the_figures(
    tmp_path_factory, row_name, model_name, grade_name, column_order, seed
):
    table = make_long_table().assign(retries=0).sample(frac=1, random_state=seed).iloc[:, column_order]
    table = table.rename(columns={"id": row_name, "model": model_name, "correct": grade_name})
    InitResult(tmp_path_factory.mktemp("log"), table).assert_accuracies()


def test_init_does_not_import_torch(tmp_path):
    program = (
        "import pathlib, sys; from sweeper.onboarding.init import write_space;"
        "output = write_space(sys.argv[1], pathlib.Path(sys.argv[2]));"
        "assert '% right' in output and 'torch' not in sys.modules"
    )
    arguments = [tool_logs.write_crowd(tmp_path), tmp_path / "costs.yaml"]
    assert subprocess.run([sys.executable, "-c", program, *arguments], cwd=ROOT, check=False).returncode == 0
