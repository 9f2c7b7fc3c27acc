PYTHON ?= python3
VENV ?= .venv
ARGS ?= cross-core-write

.PHONY: run test test-measuring test-untimed lint setup clean

run: $(VENV)/has-membench
	$(VENV)/bin/python -m membench $(ARGS)

# These tests hardly measure, so they run beside the others, nicely: a spinning worker must keep its CPU.
UNTIMED_TESTS = $(addprefix tests/,analysis counters machine present schema storage suite/gpu \
	suite/hierarchy/test_hierarchy_readings.py survey/test_findings.py survey/test_reference.py \
	suite/sharing/test_sharing_readings.py suite/test_disassembly.py \
	suite/hierarchy/test_chase_kernels.py \
	suite/test_closing_sentences.py suite/test_every_experiment.py \
	cli/test_info.py engine/test_request.py kernel/test_compiling.py)
# `make test MARKS=` also runs those that need a browser, a notebook, MPI or another build.
MARKS ?= not slow
PYTEST = $(VENV)/bin/python -m pytest

test: $(VENV)/has-test
ifdef PYTEST_ARGS
	$(PYTEST) $(PYTEST_ARGS)
else
	@$(MAKE) --no-print-directory --jobs=2 --keep-going --output-sync test-measuring test-untimed
endif

test-measuring:
	$(PYTEST) -m "$(MARKS)" $(addprefix --ignore=,$(UNTIMED_TESTS))

test-untimed:
	nice -n 19 $(PYTEST) -m "$(MARKS)" -p no:cacheprovider $(UNTIMED_TESTS)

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
