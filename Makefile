PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
HEADLINE = deepbench-conv googlenet-gemm weblas-sscal tosa-max-pool2d tosa-conv3d
TORCH_VERSION = 2.13.0
PLUGINS = $(patsubst %/pyproject.toml,%,$(wildcard plugins/*/pyproject.toml))
WITH_PLUGINS = $(addprefix -e ,$(patsubst %/opvet-cuda,"%/opvet-cuda[cuda13]",$(PLUGINS)))
# ONNX Runtime's CPU and GPU builds overwrite each other, so the GPU checks have an environment of their own.
GPU_VENV ?= .venv-gpu

.PHONY: run test lint dev apart bench gpu-check

run: $(VENV)/.run
	$(BIN)/opvet run $(HEADLINE) -b onnxruntime

# Tests start many processes, which would each compile the source if bytecode were not kept.
# Every core has a process already, so a library's own threads would only spin.
# A test that runs make must not inherit this one's flags.
test: $(VENV)/.dev
	MAKEFLAGS= PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --dist worksteal

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

dev: $(VENV)/.dev

# Tests use these if they are there. Each conflicts with a package that opvet needs.
apart: $(VENV)/apart/.done

bench: $(VENV)/.dev
	$(BIN)/python benchmarks/speed.py

gpu-check: $(GPU_VENV)/.gpu
	$(GPU_VENV)/bin/python benchmarks/gpu_check.py

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install -q -e ".[cpu]"
	touch $@

$(VENV)/.dev: pyproject.toml $(PLUGINS:=/pyproject.toml) | $(BIN)/pip
	$(BIN)/python -m pip install -q -e ".[cpu,dask,dev]" $(WITH_PLUGINS) torch==$(TORCH_VERSION)
	touch $@ $(VENV)/.run

$(VENV)/apart/.done:
	$(PYTHON) -m venv $(@D)/tosa-tools
	$(@D)/tosa-tools/bin/python -m pip install -q --upgrade --no-deps --target $(@D)/onnxruntime-gpu onnxruntime-gpu==1.32.0
	$(@D)/tosa-tools/bin/python -m pip install -q tosa-tools==2026.11.0
	touch $@

# `==` would also take a CPU build such as 2.13.0+cpu, and `===` does not.
$(GPU_VENV)/.gpu: pyproject.toml $(PLUGINS:=/pyproject.toml)
	@nvidia-smi -L || { echo "make gpu-check needs an NVIDIA GPU and its driver"; exit 1; }
	$(PYTHON) -m venv $(GPU_VENV)
	$(GPU_VENV)/bin/python -m pip install -q -e ".[cuda,dev]" $(WITH_PLUGINS) torch===$(TORCH_VERSION)
	$(GPU_VENV)/bin/python benchmarks/gpu_check.py torch
	touch $@
