PYTHON ?= python3
PORT ?= 9092
BIN := .venv/bin
LOWEST := .venv/lowest
# Between them, these put every dependency to work.
QUICK := tests/stats tests/connectors/files tests/connectors/follow tests/connectors/hooks \
    tests/runtime/reading tests/engine/labels tests/engine/stored tests/engine/test_kernel.py \
    tests/test_config.py tests/cli/test_sources.py tests/api/test_wrappers.py \
    tests/runtime/daemon/follow/test_gaps.py

.PHONY: demo test test-lowest lint broker

demo: .venv/.installed
	$(BIN)/priorwatch demo

# The broker's tests mostly wait, so three workers keep two cores busy.
test: .venv/.dev
	$(BIN)/pytest --numprocesses 3 --dist loadfile

test-lowest: .venv/.dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/python -m tests.support.floors | $(BIN)/uv pip install --quiet --python $(LOWEST) \
	    --editable . pandas hypothesis polars pytest pytest-timeout --requirements -
	NUMBA_CACHE_DIR=$(CURDIR)/$(LOWEST)/cache $(LOWEST)/bin/pytest -m 'not kafka' $(QUICK)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

broker:
	@exec $(PYTHON) -m tests.support.broker --port $(PORT)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ .venv/.installed
