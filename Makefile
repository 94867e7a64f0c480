# Every target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
export NIPYPE_NO_ET := 1

.PHONY: demo test lint docs benchmark pins

demo: .venv/installed
	$(BIN)/connflow demo

test: .venv/installed-test
	$(BIN)/pytest --numprocesses 2

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python -c "from connflow.study.reference import reference_page; print(reference_page(), end='')" > docs/reference.md

benchmark: .venv/installed-test
	$(BIN)/python -m benchmarks
	$(BIN)/python -m benchmarks.connectomes
	$(BIN)/python -m benchmarks.dynamics
	$(BIN)/python -m benchmarks.scale

# The container has Debian 12's Python, so this needs PYTHON to be 3.11.
pins:
	scratch=$$(mktemp -d) && $(PYTHON) -m venv $$scratch && $$scratch/bin/pip install --quiet . && \
		$$scratch/bin/pip freeze --exclude connflow > container/requirements.txt && rm -r $$scratch

$(BIN)/python:
	$(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 11) and 'connflow needs Python 3.11 or newer; try make PYTHON=python3.11')"
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@ .venv/installed
