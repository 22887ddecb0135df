# Every target makes .venv first if it has to. Pass options with ARGS, as in `make bench ARGS="--threads 2"`.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test lint bench conformance soak test-ros zoo detectors gpu-check test-ray test-platforms

setup: .venv/dev.stamp

demo: setup
	$(BIN)/python examples/demo.py

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 $(ARGS)

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/bench.stamp
	$(BIN)/python -m benchmarks $(ARGS)

conformance: setup
	$(BIN)/python -m tests.conformance $(ARGS)

soak: setup
	$(BIN)/python -m tests.soak $(ARGS)

test-ros: setup
	tests/ros/run.sh

zoo: setup
	$(BIN)/python -m tests.zoo $(ARGS)

detectors: setup
	tests/detectors/run.sh $(ARGS)

# It installs nothing, so that it runs on a machine with no network.
gpu-check:
	PYTHONPATH=src $(firstword $(wildcard $(BIN)/python) $(PYTHON)) -m tests.gpu $(ARGS)

test-ray: setup
	tests/ray/run.sh

test-platforms: setup
	tests/platforms/run.sh $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/dev.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.[dev]'
	touch $@

# OpenVINO brings a package that reports its use over the network, and works without it.
.venv/bench.stamp: .venv/dev.stamp
	$(BIN)/pip install --editable '.[bench]'
	$(BIN)/pip uninstall --yes openvino-telemetry
	touch $@
