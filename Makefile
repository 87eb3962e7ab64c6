# Each target does its own set-up, in .venv.
PYTHON ?= python3
BIN := .venv/bin
# Compiling only the modules that get imported shortens the set-up.
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --editable
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slurm lint

demo: .venv/installed
	$(BIN)/retta -m method=source,deyo,retta samples=1280 output=results/runs/demo

test: .venv/installed-dev
	$(BIN)/python -m pytest -q --numprocesses=auto --maxprocesses=8 --dist=worksteal

# Needs root and Debian's slurm-wlm and iproute2. The daemons see only a loopback interface.
test-slurm: .venv/installed-dev
	unshare --net $(BIN)/python -m pytest -q -m slurm tests/cli/test_slurm.py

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
