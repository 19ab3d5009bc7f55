PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test stress benchmark

demo: .venv/installed
	$(BIN)/aslant demo

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses 2

stress: .venv/installed
	$(BIN)/pytest --numprocesses 2 --thorough --timeout 3600 tests/test_kills.py tests/test_fuzzing.py

benchmark: .venv/installed
	$(BIN)/python -m benchmarks

.venv/installed: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[train,cluster,dev]'
	touch $@
