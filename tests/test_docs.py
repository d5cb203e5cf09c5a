import inspect
import os
import re
import shlex
import signal
import subprocess
from contextlib import suppress

import pandas as pd
import pytest

import losses
import sweeper
from sweeper import limits
from sweeper.config.models import ModelsFile, load_models
from sweeper.config.space import SpaceFile, load_space
from sweeper.routing.router import Router
from tests.helpers import BIN, ROOT, free_port, space, write

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def followed(pages, folder, setup=""):
    """Runs `setup` and then the pages' commands, on free ports in place of theirs. Returns what they printed."""
    text = "".join((ROOT / "docs" / page).read_text() for page in pages)
    script = setup + "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    ports = {port: str(free_port()) for port in re.findall(r"127\.0\.0\.1:(\d+)", script)}
    script = re.sub(r"\b\d{4}\b", lambda number: ports.get(number[0], number[0]), script)
    (folder / "examples").symlink_to(ROOT / "examples")
    with (folder / "output").open("w") as output:
        process = subprocess.Popen(
            ["bash", "-ec", script],
            cwd=folder,
            env=os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"},
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        status = process.wait(600)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)  # Any server that the page leaves running.
    assert status == 0, (folder / "output").read_text()
    return (folder / "output").read_text()


@pytest.mark.services
def test_the_worked_example_runs_as_written(tmp_path):
    upstream = f"python {shlex.quote(str(ROOT / 'tests/upstream.py'))} 4000 &\n"
    said = followed(["llm-example.md", "mlflow.md"], tmp_path, upstream)
    assert "HTTP/1.1 200 OK" in said and "X-Router-Model: small" in said
    assert '{"predictions": ["large"]}' in said
    assert pd.read_csv(tmp_path / "routed.csv").route.tolist() == ["small", "large"]


@pytest.mark.services
def test_the_team_example_runs_as_written(tmp_path):
    said = followed(["team-example.md"], tmp_path)
    assert "Routing pays" in said and "region: north" in said
    routes = pd.read_csv(tmp_path / "assigned.csv").route.tolist()
    assert routes.count("ana") == 1 and routes[2:] == ["ben", "detector"] and "cai" not in routes
    assert len(pd.read_parquet(tmp_path / "runs/team/rows.parquet")) == 6000


def test_the_fit_example_runs_as_written(tmp_path, monkeypatch, capsys):
    write(tmp_path)
    monkeypatch.chdir(tmp_path)
    example = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)[0]
    exec(example, variables := {})
    assert "accura" in capsys.readouterr().out
    assert sweeper.load_router("router").route(variables["table"]) == variables["routes"]
    assert set(variables["routes"]) == {"small", "left"}


def anchors(page):
    """Those that GitHub gives its headings. A comment in a block of code is no heading."""
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.+)$", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)]+)\)", page.read_text())
    assert [link for link in links if not leads_somewhere(page, link)] == []
    assert page.name in PAGES[0].read_text() or page == PAGES[0]


def test_every_key_is_documented():
    text = (ROOT / "docs/space-file.md").read_text()
    spec = SpaceFile.model_validate(space(name="x")).model_dump()
    keys = {key for value in spec.values() if isinstance(value, dict) for key in value}
    assert [key for key in keys if not re.search(rf"[`.]{key}`", text)] == []
    assert [key for key in ModelsFile.model_fields if f"`{key}`" not in (ROOT / "docs/precompute.md").read_text()] == []


def test_the_table_of_limits_gives_each_limit_in_its_own_row():
    rows = re.findall(
        r"^\| (.+) \| (.*\d.*) \|$", (ROOT / "docs/space-file.md").read_text().split("## Limits")[1], re.M
    )
    documented = {what: [int(n.replace(",", "")) for n in re.findall(r"\d[\d,]*\d|\d", most)] for what, most in rows}
    expected = {
        "A space or models file": "FILE_BYTES FILE_VALUES FILE_NESTING",
        "A row's records and lists, in JSON, in Python or in a request to route": "RECORD_NESTING",
        "Rows, or lines of a long table": "ROWS",
        "Numbers among one row's features": "FEATURES",
        "Rows × (features + models)": "CELLS",
        "Classes in `scores`": "CLASSES",
        "Experts": "EXPERTS",
        "Folds": "FOLDS",
        "Trials; combinations in a grid": "TRIALS GRID",
        "States of a chain, before experts are shortlisted": "CHAIN_STATES",
        "`hidden`; `epochs`": "HIDDEN EPOCHS",
        "`image_size`": "IMAGE_SIDE",
    }
    assert documented == {what: [getattr(limits, name) for name in names.split()] for what, names in expected.items()}
    assert set(" ".join(expected.values()).split()) == set(filter(str.isupper, vars(limits)))


PUBLIC = [
    sweeper.fit,
    sweeper.FitResult.get_router,
    sweeper.FitResult.export,
    sweeper.run,
    sweeper.load_router,
    Router.route,
    Router.replay,
    Router.step,
    Router.scores,
    Router.prices,
    Router.with_budget,
    Router.keeps_goal_without,
]


def test_every_method_of_the_router_is_among_the_public_functions():
    methods = [method for name, method in inspect.getmembers(Router, inspect.isfunction) if not name.startswith("_")]
    assert [method for method in methods if method not in PUBLIC] == []


@pytest.mark.parametrize("function", [*PUBLIC, *(getattr(losses, name) for name in losses.__all__[1:])])
def test_a_public_function_documents_every_argument(function):
    arguments = [name for name in inspect.signature(function).parameters if name != "self"]
    assert re.findall(r"^    (\w+): ", inspect.getdoc(function).split("Args:")[1].split("\n\n")[0], re.M) == arguments
    if function in PUBLIC:
        (written,) = re.findall(rf"`{function.__name__}\(([^`]*)\)`", (ROOT / "docs/python.md").read_text())
        assert re.findall(r"(\w+)(?:=[^,]*)?", written) == arguments


@pytest.mark.parametrize(("dataset", "epochs", "beta"), [("cifar10", 50, 0.34), ("svhn", 15, 0.14)])
def test_the_papers_protocol_has_its_settings(dataset, epochs, beta):
    model = load_models(ROOT / f"examples/paper/{dataset}-models.yaml").classifiers()["experts[2]"]
    assert (model.optimizer, model.batch_size, model.weight_decay, model.epochs) == ("adam", 128, 1e-4, epochs)
    grid = load_space(ROOT / f"examples/paper/{dataset}-table4.yaml").space
    assert (grid.epochs, grid.beta[1]["resnet28"], len(grid.seed)) == ((epochs,), (beta,), 3)
