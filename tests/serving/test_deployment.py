"""Which routers are served, retiring a model, and replacing the router of a running proxy."""

import math
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from sweeper import BadInput, load_router
from sweeper.routing.folder import load_stored_router
from sweeper.serving import reloading
from tests.helpers import command, search, wait_until, write
from tests.serving.harness import get_model
from tests.serving.routers import EASY, HARD, TOKEN_RATES, make_prompts


@pytest.fixture
def exported(flat_run, tmp_path, monkeypatch):
    monkeypatch.setattr(reloading, "POLL_INTERVAL_SECONDS", 0.02)
    command("export", flat_run, "--out", tmp_path / "router")
    return tmp_path / "router"


def test_unavailable_model_gets_no_request_even_as_a_last_resort(start_proxy, flat_run):
    proxy = start_proxy(flat_run, unavailable=["large"])
    assert get_model(proxy.send(HARD)) == "medium"
    with pytest.raises(Exception, match="fails"):
        proxy.send(HARD, "*=503", headers={"X-Router-Budget": "9"})
    assert "large" not in proxy.upstream.called_models


def test_exported_router_never_routes_to_an_unavailable_model(flat_run, tmp_path):
    output = command("export", flat_run, "--out", tmp_path / "first", "--unavailable", "large")
    table = {"question": make_prompts(100, 2)[0], "tier": ["paid"] * 100}
    router = load_router(tmp_path / "first")
    assert router.route(table) == load_router(flat_run).route(table, ["large"])
    assert "large" not in router.with_budget(9).route(table) + router.route(table, capacity={"medium": 5})
    assert router.cost <= 2
    assert 'a router without "large"' in output

    command("export", tmp_path / "first", "--out", tmp_path / "second", "--unavailable", "medium")
    assert set(load_router(tmp_path / "second").route(table)) == {"small"}
    for name, message in (("small", "leaves none to answer"), ("smal", 'Did you mean "small"')):
        with pytest.raises(BadInput, match=message):
            command("export", tmp_path / "second", "--out", tmp_path / "third", "--unavailable", name)
    assert not (tmp_path / "third").exists()


def test_new_export_takes_effect_with_no_dropped_request(start_proxy, flat_run, exported):
    proxy = start_proxy(exported)
    is_finished = threading.Event()

    def send_continuously():
        models = []
        while not is_finished.is_set():
            models.append(get_model(proxy.send(EASY)))
        return set(models)

    with ThreadPoolExecutor() as pool:
        try:
            open_request = pool.submit(proxy.send, HARD, "*=slow")
            wait_until(lambda: proxy.upstream.open_count)
            continuous = pool.submit(send_continuously)
            command("export", flat_run, "--out", exported, "--unavailable", "large")
            wait_until(lambda: proxy.get_metrics()["router_reloads_total", "loaded"])
            # A poll between the export's two files reloads the previous router first.
            wait_until(lambda: get_model(proxy.send(HARD)) == "medium", 30)
        finally:
            is_finished.set()
            proxy.open_gate()
    assert continuous.result() == {"small"}
    assert get_model(open_request.result()) == "large"
    assert get_model(proxy.send(HARD)) == "medium"


@pytest.mark.parametrize("pattern", ["router.json", "weights-*"])
def test_damaged_export_leaves_the_old_router_in_use(start_proxy, flat_run, exported, pattern, caplog):
    proxy = start_proxy(exported, goal={"budget": 3})
    path = next(exported.glob(pattern))
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2])
    wait_until(lambda: "The previous router stays in use" in caplog.text)
    assert proxy.get_metrics()["router_reloads_total", "failed"] >= 1
    assert get_model(proxy.send(HARD)) == "large"

    path.write_bytes(content)
    command("export", flat_run, "--out", exported, "--budget", 0.2, "--unavailable", "large")
    wait_until(lambda: get_model(proxy.send(HARD)) != "large")
    assert proxy.get_metrics()["router_budget"] == 3, "The goal of the command line outlives a reload."


@pytest.mark.parametrize("token_rates", [{}, TOKEN_RATES], ids=["no rates", "rates"])
def test_router_without_prices_is_served_as_format_1_was(start_proxy, flat_run, monkeypatch, token_rates):
    stored = load_stored_router(flat_run)
    singles = [single._replace(expected=single.expected._replace(cost=math.inf)) for single in stored.singles]
    unpriced = replace(stored, singles=singles, rehearsal=None, length_prices=None)
    monkeypatch.setattr(reloading, "load_stored_router", lambda directory: unpriced)
    proxy = start_proxy(flat_run, token_rates=token_rates)
    assert [get_model(proxy.send(HARD, trouble)) for trouble in ("", "large=503")] == ["large", "medium"]
    assert math.isnan(proxy.get_metrics()["router_mean_cost"]) == (not token_rates)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("space.max_calls=1", 'only "small"\'s own answer can give'),
        ("space.answer=combined", "combines the models' answers"),
        ("space.max_calls=2", "is a chain"),
    ],
)
def test_router_that_needs_more_than_a_prompt_is_rejected_at_the_start(tmp_path, override, message):
    directory = search(write(tmp_path), "search.trials=8", override).folder.path
    with pytest.raises(BadInput, match=message):
        command("serve", directory, "--upstream", "http://127.0.0.1:9", "--baseline", "two_stage", "--budget", 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--upstream", "localhost:4000"], "give a base URL"),
        (["--upstream", "http://127.0.0.1:9/v1/chat/completions"], "give a base URL"),
        (["--upstream", "http://localhost:8000/v1"], "Give another --port"),
        (["--upstream", "http://me:secret@127.0.0.1:9"], "no password"),
        (["--host", "127.0.0.1:8000"], "is no address"),
        (["--host", ""], "is no address"),
        (["--timeout", "nan"], "finite"),
        (["--prompt", "qestion"], 'no feature "qestion"'),
        (["--name", "larg=big"], '--name: no model "larg"'),
        (["--price", "larg=1,2"], '--price: no model "larg"'),
        (["--unavailable", "larg"], '--unavailable: no model "larg"'),
        (["--unavailable", "small", "--unavailable", "medium", "--unavailable", "large"], "leaves none"),
        *((["--price", f"large={rates}"], "MODEL=INPUT,OUTPUT") for rates in ("1", "1,2,3", "1,-2", "nan,1", "$1,2")),
    ],
)
def test_invalid_option_is_explained(flat_run, options, message):
    with pytest.raises(BadInput, match=message):
        command("serve", flat_run, "--upstream", "http://127.0.0.1:9", *options)


def test_router_pickle_does_not_grow_with_use(flat_run):
    router = load_router(flat_run)
    initial_size = len(pickle.dumps(router))
    router.route({"question": [HARD], "tier": ["paid"]})
    assert len(pickle.dumps(router)) == initial_size
