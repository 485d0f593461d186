# Each target sets up .venv by itself, with the versions pinned in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt
# The tests start hundreds of Python processes, each of which would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench

demo: .venv/.product
	$(BIN)/ftml run examples/demo.yaml --plot demo.png

test: .venv/.test
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup --no-loadscope-reorder

lint: .venv/.test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.bench .venv/mlflow/bin/mlflow
	MLFLOW_PYTHON=$(CURDIR)/.venv/mlflow/bin/python $(BIN)/python -m benchmarks $(ONLY)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing ftml into .venv. The first time, this takes a few minutes."
	$(INSTALL) --editable .
	@touch $@

.venv/.test: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[test]'
	@touch $@ .venv/.product

.venv/.bench: .venv/.test
	$(INSTALL) --editable '.[test,bench]'
	@touch $@

# A peer with many dependencies of its own, kept apart from the pinned ones.
.venv/mlflow/bin/mlflow: | $(BIN)/pip
	$(PYTHON) -m venv .venv/mlflow
	.venv/mlflow/bin/pip install --quiet mlflow==3.19.0
