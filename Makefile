# If the version in .python-version is not installed, pyenv fails here or selects an old system
# Python. Its default interpreter, which it selects in other directories, is then used.
PRINT_PYTHON := python3 -c 'import sys; assert sys.version_info >= (3, 14); print(sys.executable)'
PYTHON ?= "$(shell $(PRINT_PYTHON) 2>/dev/null || (cd / && $(PRINT_PYTHON) 2>/dev/null) || echo python3)"
VENV ?= .venv
BIN := $(VENV)/bin
# The rbms package requires torch.jit.script, which the latest PyTorch lacks.
PEER_TORCH := torch==2.13.0
# One single-threaded process per core.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 8

.PHONY: demo test test-torch test-all lint docs benchmark-setup

demo: $(VENV)/.base
	$(BIN)/deepbelief demo

test: $(VENV)/.dev
	$(PYTEST) -m "not torch"

test-torch: $(VENV)/.torch
	$(PYTEST) -m torch

test-all: test test-torch

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.dev
	$(BIN)/mkdocs build

benchmark-setup: $(VENV)/.torch
	$(BIN)/pip install --quiet jax rbms $(PEER_TORCH)

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.base
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

$(VENV)/.torch: $(VENV)/.dev
	$(BIN)/pip install --quiet --editable ".[torch]"
	touch $@
