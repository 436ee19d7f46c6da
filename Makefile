PYTHON ?= python3
MINUTES ?= 15
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test lint sandbox soak bench

demo: $(READY) ## Plan the example cluster
	$(BIN)/lahar plan examples/two-teams

test: lint ## Everything that CI runs
	$(BIN)/pytest --numprocesses=3

lint: $(READY) ## Style, types and layers
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

sandbox: $(READY) ## A local control plane with simulated nodes and Lahar
	$(BIN)/python -m testbed.sandbox

soak: $(READY) ## Churn and faults for MINUTES, and whether memory stays flat
	$(BIN)/python -m testbed.soak --minutes $(MINUTES)

bench: $(READY) ## The figures of docs/performance.md
	$(BIN)/python -m benchmarks
	$(BIN)/python -m benchmarks.victims

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
