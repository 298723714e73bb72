PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs benchmark

demo: .venv/with-
	$(BIN)/terseboost demo

test: .venv/with-test
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder

lint: .venv/with-lint .venv/with-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/with-plot
	$(BIN)/python docs/make_api.py
	$(BIN)/python docs/make_readme.py

benchmark: .venv/with-benchmark
	$(BIN)/python benchmarks/adaboost.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

# The package and one of its extras, installed again when their list changes.
.venv/with-: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	@touch $@

.venv/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]"
	@touch $@
