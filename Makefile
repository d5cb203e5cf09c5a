VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: run test test-fast test-slow lint

run: .venv/installed
	$(BIN)/sweep --space costs.yaml

test: .venv/installed-dev
	$(BIN)/pytest

# All that needs no Ray, browser or server.
test-fast: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --ignore tests/services --ignore tests/cluster -m 'not services' --numprocesses 2 --dist loadfile

# Also cuts a node off from the network, and kills the driver 20 times.
test-slow: .venv/installed-dev
	DEFER_SWEEP_SLOW=1 $(BIN)/pytest

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Only an environment of the right Python has this file. Any other is replaced.
$(BIN)/pip$(VERSION):
	$(PYTHON) -m venv --clear .venv

.venv/installed: $(BIN)/pip$(VERSION) pyproject.toml constraints.txt
	$(PIP) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(PIP) --editable '.[dev]'
	touch $@
