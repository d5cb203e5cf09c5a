"""What the last screen and the report say, and that their commands do it."""

import html
import io
import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from rich.console import Console

from sweeper import load_router
from sweeper.report import figures
from sweeper.report.page import render, write_report
from sweeper.report.screen import show_findings
from sweeper.report.verdict import headline
from sweeper.results.findings import Estimate
from tests.helpers import answers, command, many_experts, search, space, write

TABLE = pd.DataFrame(answers())
TEST = TABLE[TABLE.split == "test"]


def screen(findings, width=200):
    console = Console(file=io.StringIO(), width=width, markup=False)
    show_findings(findings, Path("my run"), console)
    return console.file.getvalue()


@pytest.mark.parametrize("goal", ["goal={}", "goal={accuracy: 0.8, confidence: 0.7}", "goal.error_price=9"])
def test_every_command_that_is_shown_exports_its_row(tmp_path, monkeypatch, goal):
    monkeypatch.chdir(tmp_path)
    findings = search(
        write(tmp_path), goal, "search.trials=8", "experts.0.price=0.00003", "experts.1.price=0.0004", out="my run"
    ).findings
    page, said = html.unescape(render(Path("my run"), findings)), screen(findings)
    rows = re.findall(
        r'<tbody.*?"Budget">(.*?)<.*?"Cost">(.*?)<.*?"Accuracy">(.*?)<.*?"command">(.*?)<.*?<small>(.*?)<',
        page,
        re.DOTALL,
    )
    assert len(rows) == len(findings.points) > 3 and not re.search(r"\de-\d", said + re.sub("<[^>]*>", " ", page))
    for budget, cost, accuracy, shown, expected in rows:
        assert expected in command(*shlex.split(shown)[1:])
        routes = load_router("router").route(TEST)
        given = [row[f"{name}_prediction"] for name, row in zip(routes, TEST.to_dict("records"), strict=True)]
        spent = np.mean([{"small": 0, "left": 0.00003, "right": 0.0004}[name] for name in routes])
        assert (float(cost), accuracy) == (
            pytest.approx(spent, rel=1e-3),
            figures.percent(np.mean(given == TEST.label)),
        )
        assert re.search(rf" {budget} +{cost} +{accuracy} ", said)
    others = re.findall(r"sweep export .*", said) + re.findall(r'"command">(sweep export .*?)<', page)
    assert len(others) == len(rows) + 3 and set(others) == {row[3] for row in rows}


def test_the_first_line_says_whether_routing_pays_and_what_it_saves(searched, tmp_path):
    hard = np.arange(2000) % 8 == 0
    spec = space(
        data={"table": "answers.parquet", "features": ["x"]},
        predictor={"name": "cheap", "correct": "cheap"},
        experts=[{"name": "dear", "correct": "dear", "price": 10}],
        search={"trials": 2},
    )
    noise = np.random.default_rng(0).normal(size=2000)
    columns = {"x": noise + 6 * hard, "cheap": ~hard & (np.arange(2000) % 13 > 0), "dear": np.arange(2000) % 13 > 0}
    saving = headline(search(write(tmp_path / "saving", columns, spec)).findings)
    assert saving.tone == "pays" and re.fullmatch(
        r"Routing pays: it .* dear, the best single model,.* at \d+\s% of its cost\.", saving.text
    )
    useless = headline(
        search(write(tmp_path / "useless", columns | {"x": noise[::-1], "cheap": noise > 0}, spec)).findings
    )
    assert useless == ("Routing does not pay here. Use dear alone.", "none")


def test_a_stopped_sweeps_report_says_so_first_and_offers_no_export(tmp_path):
    run = search(write(tmp_path), "search.trials=8")
    run.folder.write_manifest(replace(run.folder.manifest(), trials=64))
    command("report", run.folder.path)
    page = (run.folder.path / "report.html").read_text()
    assert (
        page.index("This sweep was stopped, after 8 of 64 trials") < page.index("So far: ")
        and "sweep export" not in page
    )


def test_the_screen_names_all_of_the_picks_models_however_many_there_are(tmp_path):
    findings = search(many_experts(tmp_path, 30), "goal.budget=9").findings
    used = [name for name, part in zip(findings.names, findings.pick.shares, strict=True) if part.share > 0.005]
    said = screen(findings, width=80)
    assert len(used) > 15 and all(name in said for name in used)


def test_a_missed_goal_or_a_trifling_gain_is_not_sold_as_a_success(tmp_path):
    findings = search(write(tmp_path), "search.trials=4").findings
    missed = headline(replace(findings, goal=findings.goal.model_copy(update={"accuracy": 0.999}), goal_missed=True))
    assert missed.text.startswith("No router meets your goal.") and missed.tone != "pays"
    leads = dict.fromkeys(findings.verdict.leads, Estimate(0.001, 0.0005))
    assert not headline(replace(findings, verdict=replace(findings.verdict, leads=leads))).text.startswith(
        "Routing pays"
    )


def test_a_budget_that_the_verdict_advises_has_a_row_and_a_command(tmp_path):
    run = search(write(tmp_path), "search.trials=4", "goal.budget=0")
    budget, page = run.findings.verdict.elsewhere.budget, write_report(run.folder.path, run.findings).read_text()
    assert run.findings.advised.budget == budget and page.count(f"--budget {budget:.12g}<") == 2
