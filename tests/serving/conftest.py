from contextlib import ExitStack

import pytest

from tests.serving.harness import run_proxy
from tests.serving.routers import sweep_flat_prices, sweep_token_prices


@pytest.fixture(scope="session")
def flat_run(tmp_path_factory):
    return sweep_flat_prices(tmp_path_factory.mktemp("flat"))


@pytest.fixture(scope="session")
def token_run(tmp_path_factory):
    return sweep_token_prices(tmp_path_factory.mktemp("tokens"))


@pytest.fixture
def start_proxy():
    with ExitStack() as stack:
        yield lambda directory, **settings: stack.enter_context(run_proxy(directory, **settings))


@pytest.fixture
def proxy(start_proxy, flat_run):
    """It sends `EASY` to "small" and `HARD` to "large", whose next choice is "medium"."""
    return start_proxy(flat_run)
