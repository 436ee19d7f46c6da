PYTHON ?= python3
MINUTES ?= 30
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test quick lint sandbox soak bench manual picture compiled

demo: $(READY) ## Plan the example cluster
	$(BIN)/lahar plan examples/two-teams

test: lint compiled ## Everything that CI runs
	$(BIN)/pytest --numprocesses=3 --dist=worksteal

quick: compiled ## The tests that need no control plane, in a few minutes
	$(BIN)/pytest --quick --numprocesses=2 --dist=worksteal

lint: $(READY) ## Style, types and layers
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

sandbox: $(READY) ## A local cluster with simulated nodes and Lahar. CONFIG=file and NODES=file replace its own
	$(BIN)/python -m testbed.sandbox $(if $(CONFIG),--config '$(CONFIG)') $(if $(NODES),--nodes '$(NODES)')

soak: $(READY) ## Failover for MINUTES, then churn for as long, and whether memory stays flat
	$(BIN)/python -m testbed.soak --minutes $(MINUTES)

bench: compiled ## The figures of docs/performance.md. VOLCANO=path adds vc-scheduler; ONLY=names picks some
	$(BIN)/python -m benchmarks $(if $(VOLCANO),--volcano '$(VOLCANO)') $(ONLY)

manual: $(READY) ## The tables and examples in docs/ that come from the code
	$(BIN)/python -m tests.manual.generator

picture: $(READY) ## docs/plan.png
	$(BIN)/python -m testbed.picture

# As an installed package is, even where Python is told to write no bytecode. Lahar is started hundreds of times.
compiled: $(READY)
	$(BIN)/python -m compileall -q src

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
