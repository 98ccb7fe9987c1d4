# Each target sets up its own environment. Set DEVICE=cuda or DEVICE=tpu for an accelerator.
PYTHON ?= python3
VENV ?= .venv
DEVICE ?=
LOWEST := .venv-lowest
GPU_PLAN := .venv-gpu-plan
BIN := $(VENV)/bin
comma := ,
installed = $(VENV)/installed-$(1)$(if $(DEVICE),$(comma)$(DEVICE))

.PHONY: demo test test-slow test-lowest test-sklearn lint docs bench bench-gradients bench-gpu-plan gpu

demo: $(call installed,plot$(comma)sklearn)
	$(BIN)/python examples/demo.py

test: $(call installed,dev)
	$(BIN)/pytest -q -n 2 -m "not slow" $(ARGS)

test-slow: $(call installed,dev)
	$(BIN)/pytest -q -n 2 -m slow $(ARGS)

test-lowest: $(LOWEST)/installed
	$(LOWEST)/bin/pytest -q tests/ecosystem/test_dependencies.py $(ARGS)

test-sklearn: $(call installed,dev)
	$(BIN)/python -m bench.sklearn_tests $(ARGS)

docs: $(call installed,docs)
	$(BIN)/sphinx-build --quiet --fail-on-warning docs build/site

lint: $(call installed,dev)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(call installed,bench)
	$(BIN)/python -m bench $(ARGS)

bench-gradients: $(call installed,bench)
	$(BIN)/python -m bench.gradcheck $(ARGS)

# It needs Linux, and PYTHON of 3.12 or later. No GPU is used.
bench-gpu-plan:
	$(MAKE) --no-print-directory VENV=$(GPU_PLAN) $(GPU_PLAN)/installed-bench$(comma)gpu-plan
	$(GPU_PLAN)/bin/python -m bench.gpu_plan $(ARGS)

gpu: $(call installed,dev$(comma)bench)
	$(BIN)/python -m bench.gpu $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(LOWEST)/installed: pyproject.toml .ci/lowest.py
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/python .ci/lowest.py > $(LOWEST)/pins.txt
	$(LOWEST)/bin/python -m pip install --quiet --no-compile --constraint $(LOWEST)/pins.txt \
		--editable '.[plot,sklearn]' pytest
	touch $@

$(VENV)/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
