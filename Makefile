# Needs Python 3.11 or later, with pip. Choose another with `make PYTHON=python3.13 test`.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo warm-up test test-lowest coverage lint

demo: .venv/.installed
	$(BIN)/verifier audit specs/voltage_grid.yaml -o build/demo --force
	$(BIN)/verifier recheck build/demo
	@echo "Open build/demo/report.html or build/demo/report.pdf"

# No test with a time limit then waits for the compiler.
warm-up: .venv/.installed-dev
	$(BIN)/verifier compile

test: warm-up
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

# The same with the oldest release that pyproject.toml allows of each dependency. It needs uv and Python 3.11.
test-lowest:
	uv venv --seed --clear --python 3.11 build/lowest
	uv pip install --python build/lowest --resolution lowest-direct --editable ".[dev]"
	build/lowest/bin/verifier compile
	build/lowest/bin/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

# Prints the lines of the trusted core that its own tests do not reach, with the JIT off for the core.
CORE_TESTS := $(wildcard $(addprefix tests/,certificate core network onnx query spec checking strategies))
coverage: .venv/.installed-dev
	$(BIN)/python -m pytest $(CORE_TESTS) -q -rs -m "not needs_jit" -p tests.certificate.coverage_plugin \
		--cov verifier/core --numprocesses auto --maxprocesses 4 --dist worksteal

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch .venv/.installed $@
