# Needs Python 3.11 or later, with pip. Choose another with `make PYTHON=python3.13 test`.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo warm-up warm-up-audit warm-up-loop test coverage lint

demo: .venv/.installed
	$(BIN)/verifier audit specs/voltage_grid.yaml -o build/demo --force
	$(BIN)/verifier recheck build/demo
	@echo "Open build/demo/report.html or build/demo/report.pdf"

# These compile the main kernels, so that no test with a time limit waits for them.
warm-up: warm-up-audit warm-up-loop

warm-up-audit: .venv/.installed-dev
	$(BIN)/verifier audit specs/mountaincar_safe.yaml -o build/warm-up --force

# One of its properties is violated.
warm-up-loop: .venv/.installed-dev
	$(BIN)/verifier check specs/mountaincar_loop.yaml || [ $$? = 1 ]

test: warm-up
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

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
