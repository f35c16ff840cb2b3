PYTHON ?= python3
VENV ?= .venv
WORKERS ?= 4
FAULTS ?= 10000
SEED ?= 1
TORCH ?= build/torch
BIN := $(VENV)/bin
# The tests start thousands of Pythons, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.DEFAULT_GOAL := help
.PHONY: help install demo screenshot docs test test-fast test-slow test-containers test-training test-clients test-hdfs test-s3 chaos chaos-sabotage bench lint format clean

help: ## List these chores
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "make %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

install: $(VENV)/.installed ## Install Workbench into .venv

demo: $(VENV)/.installed ## Open the TUI on a throw-away lab
	$(BIN)/workbench demo

screenshot: $(VENV)/.installed ## Picture the demo in docs/screenshot.svg
	$(BIN)/python -m workbench.cli.screenshot docs/screenshot.svg

docs: $(VENV)/.installed ## Write the generated pages of docs/reference
	$(BIN)/python -m workbench.cli.reference docs/reference

test: $(VENV)/.dev-installed ## Run the tests. ARGS="tests/features/jobs -k kill" picks some
	$(BIN)/pytest -n $(WORKERS) $(ARGS)

test-fast: $(VENV)/.dev-installed ## Run the unit tests that need no host
	$(BIN)/pytest -n 2 tests/unit --ignore tests/unit/hosts $(ARGS)

test-slow: $(VENV)/.dev-installed ## Run the slow tests: real Slurm and installs, and long stories
	$(BIN)/pytest -n $(WORKERS) -m 'slow and not hdfs' $(ARGS)

test-containers: $(VENV)/.dev-installed ## Run jobs in those of Podman, Apptainer and Docker that are on the PATH. Needs root
	$(BIN)/pytest -m containers $(ARGS)

test-training: $(VENV)/.dev-installed $(TORCH)/bin/torchrun ## Train with real PyTorch launchers, which it installs
	WORKBENCH_TEST_TORCH=$(TORCH) $(BIN)/pytest -m training $(ARGS)

$(TORCH)/bin/torchrun:
	$(PYTHON) -m venv $(TORCH)
	$(TORCH)/bin/pip install --quiet torch==2.13.0 numpy lightning

test-clients: $(VENV)/.dev-installed build/clients/bin/snakemake ## Drive Slurm's commands with submitit, Dask, Snakemake and others, which it installs
	WORKBENCH_TEST_CLIENTS=build/clients $(BIN)/pytest -m clients $(ARGS)

build/clients/bin/snakemake: tests/features/slurm_commands/clients/requirements.txt
	$(PYTHON) -m venv build/clients
	build/clients/bin/pip install --quiet --requirement $<
	@touch $@

test-hdfs: $(VENV)/.dev-installed ## Run the tests that write to the throw-away HDFS at HDFS_NAMENODE=HOST:PORT
	@test -n "$$HDFS_NAMENODE" || { echo "Name a throw-away HDFS, as in: make test-hdfs HDFS_NAMENODE=127.0.0.1:9000" >&2; exit 1; }
	$(BIN)/python -c 'import hdfs_native' 2>/dev/null || $(BIN)/pip install --quiet --editable '.[hdfs]'
	$(BIN)/pytest -m hdfs $(ARGS)

test-s3: $(VENV)/.dev-installed ## Stage from a throw-away S3 store. Needs SeaweedFS's weed on the PATH
	@command -v weed >/dev/null || { echo "Put SeaweedFS's weed on the PATH. conda-forge has it, as seaweedfs." >&2; exit 1; }
	$(BIN)/python -c 'import s3fs' 2>/dev/null || $(BIN)/pip install --quiet --editable '.[s3]'
	WORKBENCH_TEST_S3=1 $(BIN)/pytest tests/features/staging/test_stores.py $(ARGS)

chaos: $(VENV)/.dev-installed ## Inject 10,000 faults into a busy lab, as root, in 45 minutes. FAULTS=200 SEED=7 changes the run
	$(BIN)/python -m tests.features.chaos.run --faults $(FAULTS) --seed $(SEED)

chaos-sabotage: $(VENV)/.dev-installed ## Break each guarantee on purpose, and see the chaos run catch it
	$(BIN)/python -c 'from tests.features.chaos.sabotage import SABOTAGES; print(*SABOTAGES)' | \
		xargs -n 1 $(BIN)/python -m tests.features.chaos.run --sabotage

bench: $(VENV)/.dev-installed build/peers ## Measure Workbench beside its peers. ARGS="dispatch scale" picks some
	PEERS_PYTHON=$(CURDIR)/build/peers/bin/python $(BIN)/python -m benchmarks $(ARGS)

# A peer that cannot be installed is skipped by name.
build/peers:
	$(PYTHON) -m venv $@
	-$@/bin/pip install --quiet hyperqueue
	-$@/bin/pip install --quiet accasim

lint: $(VENV)/.dev-installed ## Check style, formatting, types and import rules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: $(VENV)/.dev-installed ## Format the code, and mend what ruff can
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

clean: ## Remove .venv, builds and caches
	rm -rf .venv build dist .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache
	find . -name __pycache__ -type d -prune -exec rm -rf {} +

# Debian and Ubuntu ship Python without ensurepip. There, a pip from outside can put one in the venv.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Workbench needs Python 3.11 or newer. Name one, as in: make demo PYTHON=python3.12" >&2; exit 1; }
	@if $(PYTHON) -c 'import ensurepip' 2>/dev/null; then \
		$(PYTHON) -m venv $(VENV); \
	elif $(PYTHON) -m pip --version >/dev/null 2>&1; then \
		$(PYTHON) -m venv --without-pip $(VENV) && $(PYTHON) -m pip --python $(BIN)/python install --quiet pip; \
	else \
		echo "$(PYTHON) has neither ensurepip nor pip. On Debian or Ubuntu: sudo apt install python3-venv" >&2; exit 1; \
	fi

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/.dev-installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@ $(VENV)/.installed
