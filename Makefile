# Each target does its own set-up, in .venv or .venv-oldest.
PYTHON ?= python3
BIN := .venv/bin
# Compiling only the modules that get imported shortens the set-up.
INSTALL = $(@D)/bin/python -m pip install --quiet --no-compile --editable
PYTEST := pytest -q --numprocesses=auto --maxprocesses=8 --dist=worksteal
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo results shipped test test-all test-oldest test-slurm lint

demo: .venv/installed
	$(BIN)/retta -m method=source,deyo,retta samples=1280 output=results/runs/demo

results: .venv/installed
	PATH="$(CURDIR)/$(BIN):$$PATH" bash -e results/build.sh

# After an edit to a built-in method, or to what it rests on. Raise its `version` if results change.
shipped: .venv/installed
	$(BIN)/python -m retta.runs.code.shipped

test: .venv/installed-dev
	$(BIN)/python -m $(PYTEST) -m 'not slow and not slurm'

test-all: test
	$(BIN)/python -m $(PYTEST) -m slow

# The same code on the lowest version of each dependency that pyproject.toml admits.
# open_clip is left out, since it needs a later timm.
test-oldest: .venv-oldest/installed
	.venv-oldest/bin/python -m $(PYTEST) tests/score tests/methods tests/test_precision.py \
		tests/cli/test_runs.py::test_a_run_leaves_a_record_a_trace_and_the_table

# Needs root and Debian's slurm-wlm and iproute2. The daemons see only a loopback interface.
test-slurm: .venv/installed-dev
	unshare --net $(BIN)/python -m pytest -q -m slurm tests/launch/test_slurm.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/installed-dev: pyproject.toml
	$(PYTHON) -m venv .venv
	$(INSTALL) '.[dev]'
	touch .venv/installed $@

.venv-oldest/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	sed -nE '/^dependencies/,/^clip/{/^clip/d; s/.*"([a-z-]+)>=([0-9.]+).*/\1==\2/p}' $< > $(@D)/floors.txt
	$(INSTALL) '.[hf]' pytest pytest-xdist hypothesis --requirement $(@D)/floors.txt
	touch $@
