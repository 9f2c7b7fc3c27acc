PYTHON ?= python3
VENV ?= .venv
ARGS ?= cross-core-write

.PHONY: run test lint setup clean

run: $(VENV)/has-membench
	$(VENV)/bin/python -m membench $(ARGS)

test: $(VENV)/has-test
	$(VENV)/bin/python -m pytest $(PYTEST_ARGS)

lint: $(VENV)/has-lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache

setup: $(VENV)/has-membench

clean:
	rm -rf $(VENV) build dist

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)

PIP_INSTALL = $(VENV)/bin/pip install --quiet --disable-pip-version-check --editable

$(VENV)/has-membench: pyproject.toml CMakeLists.txt $(shell find native -type f) | $(VENV)/bin/pip
	@echo "Installing into $(VENV); the first time takes a minute or two." >&2
	$(PIP_INSTALL) .
	@touch $@

# The other stamps are named for an extra of pyproject.toml.
$(VENV)/has-%: pyproject.toml CMakeLists.txt $(shell find native -type f) | $(VENV)/bin/pip
	$(PIP_INSTALL) '.[$*]'
	@touch $@ $(VENV)/has-membench
