PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
HEADLINE = deepbench-conv googlenet-gemm weblas-sscal tosa-max-pool2d tosa-conv3d
TORCH = torch==2.13.0
PLUGINS = $(patsubst %/pyproject.toml,%,$(wildcard plugins/*/pyproject.toml))
WITH_PLUGINS = $(addprefix -e ,$(patsubst %/opvet-cuda,"%/opvet-cuda[cuda13]",$(PLUGINS))) $(TORCH)
# ONNX Runtime's CPU and GPU builds overwrite each other, so the GPU checks have an environment of their own.
GPU_VENV ?= .venv-gpu

.PHONY: run test lint bench gpu-check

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

gpu-check: $(GPU_VENV)/.gpu
	$(GPU_VENV)/bin/python benchmarks/gpu_check.py

$(VENV)/.run: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q -e ".[cpu]"
	touch $@

$(VENV)/.dev: $(VENV)/.run $(PLUGINS:=/pyproject.toml)
	$(BIN)/python -m pip install -q -e ".[cpu,dask,dev]" $(WITH_PLUGINS)
	touch $@

$(GPU_VENV)/.gpu: pyproject.toml $(PLUGINS:=/pyproject.toml)
	@nvidia-smi -L || { echo "make gpu-check needs an NVIDIA GPU and its driver"; exit 1; }
	$(PYTHON) -m venv $(GPU_VENV)
	$(GPU_VENV)/bin/python -m pip install -q -e ".[cuda,dev]" $(WITH_PLUGINS)
	touch $@
