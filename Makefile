PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable
PYTEST := $(BIN)/pytest --quiet --dist worksteal
# The install compiles nothing, so what is imported must be kept: many tests start a new process.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo demos docs gpu lint pytest quick test

demo: .venv/installed
	$(BIN)/tiller demo

demos: .venv/installed-dev
	$(INSTALL) . "gymnasium[mujoco]"
	$(PYTEST) --numprocesses 2 --full

docs: .venv/installed-dev
	$(BIN)/python scripts/write_reference.py
	$(BIN)/zensical build --clean --strict  # a link or an anchor that leads nowhere fails the build

gpu: .venv/installed-dev
	$(BIN)/pytest --quiet --gpu -k cuda
	$(BIN)/python benchmarks/run.py --installed 1b

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

quick: lint
	$(PYTEST) --numprocesses 2 --quick --ignore tests/commands --ignore tests/released  # nearly all of those train

test: .venv/installed-dev
	$(MAKE) --jobs 2 pytest lint docs

pytest: .venv/installed-dev
	$(PYTEST) --numprocesses 3 -rfEs  # many tests wait for a browser or a server, so two cores keep three busy

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	$(INSTALL) .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	$(INSTALL) ".[dev]"
	touch $@ .venv/installed
