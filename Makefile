PYTHON = python3
BIN = .venv/bin
READY = .venv/.ready

# `make export` settings. They reach the command through its environment, so any file name stays one argument.
MODEL = $(if $(CKPT),,yolox-s-ti-lite)
CKPT =
DATA =
CALIB =
TARGET = cpu
OUT =
export MODEL CKPT DATA CALIB TARGET OUT

# `make bench BENCH=training` runs benchmarks/training.py.
BENCH = latency

PYTEST = OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

.PHONY: setup demo export test test-slow lint bench

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[full,dev,backbones,tensorboard]'
	$(BIN)/python -m compileall -q src
	touch $@

demo: setup
	@$(BIN)/litedet demo $${OUT:+--output-dir "$$OUT"}

export: setup
	@$(BIN)/litedet deliver $${MODEL:+-n "$$MODEL"} $${CKPT:+-c "$$CKPT"} $${DATA:+--data "$$DATA"} \
		$${CALIB:+--calib "$$CALIB"} $${OUT:+--output-dir "$$OUT"} --target "$$TARGET"

test: setup
	$(PYTEST) -m "not slow"

test-slow: setup
	$(PYTEST) -m slow

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[bench]'
	$(BIN)/python benchmarks/$(BENCH).py
