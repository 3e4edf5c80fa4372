PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
HEADLINE = deepbench-conv googlenet-gemm weblas-sscal tosa-max-pool2d tosa-conv3d
TORCH = torch==2.13.0

.PHONY: run test lint bench

run: $(VENV)/.run
	$(BIN)/opvet run $(HEADLINE) -b onnxruntime

test: $(VENV)/.dev
	$(BIN)/python -m pytest -q -n auto

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.dev
	$(BIN)/python benchmarks/speed.py

$(VENV)/.run: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q -e ".[cpu]"
	touch $@

$(VENV)/.dev: $(VENV)/.run
	$(BIN)/python -m pip install -q -e ".[cpu,dev]" $(TORCH)
	touch $@
