PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: demo install test test-all lint bench docs results

demo: .venv/installed
	$(BIN)/epr run demo

install: .venv/installed

test: .venv/installed-dev
	$(BIN)/pytest -m "not slow" -n 2 --dist loadfile

test-all: test .venv/installed-bench
	$(BIN)/pytest -m slow -n 2 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

docs: .venv/installed
	$(BIN)/python docs/scripts/settings_page.py > docs/settings.md

results: .venv/installed
	$(BIN)/python docs/scripts/results_page.py

.venv/installed: pyproject.toml constraints.txt
	@echo 'Installing into .venv, which takes a few minutes.'
	$(PYTHON) -m venv .venv
	$(PIP) --editable .
	touch $@

.venv/installed-%: .venv/installed
	$(PIP) --editable ".[$*]"
	touch $@
