PYTHON_VERSION := $(shell cat .python-version)
ifdef PYTHON
CANDIDATES := $(PYTHON)
VERSION_OPERATOR := >=
else
CANDIDATES := python$(PYTHON_VERSION) python3 python "$$(uv python find $(PYTHON_VERSION) 2>/dev/null)"
VERSION_OPERATOR := ==
endif
# The real path, because an activated .venv's own interpreter is deleted by a rebuild.
INTERPRETER := $(shell for candidate in $(CANDIDATES); do "$$candidate" -c 'import os, sys; \
	assert sys.version_info[:2] $(VERSION_OPERATOR) tuple(map(int, "$(PYTHON_VERSION)".split("."))); \
	print(os.path.realpath(sys.executable))' 2>/dev/null && break; done)
REQUIRED_INTERPRETER = "$(or $(INTERPRETER),$(error Python $(PYTHON_VERSION) was not found. Install it with \
	`uv python install $(PYTHON_VERSION)` or from python.org, or name it with `make PYTHON=PATH`))"

# The stamp's name hashes all inputs of .venv: modification times change with every checkout, and miss the interpreter.
ENVIRONMENT_HASH := $(if $(INTERPRETER),$(shell cat constraints.txt setup.cfg | "$(INTERPRETER)" -c \
	'import hashlib, os, sys; inputs = (sys.stdin.buffer.read(), sys.executable, sys.version, os.getcwd()); \
	print(hashlib.sha256(repr(inputs).encode()).hexdigest()[:16])'))
INSTALLED := .venv/.installed-$(ENVIRONMENT_HASH)
BIN := .venv/bin
PIP_INSTALL := $(BIN)/pip install --quiet --only-binary :all: --constraint constraints.txt
# pip compiles nothing below, so the first import must be allowed to keep what it compiles.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: constraints demo test pytest lint programs test-slow test-gpu bench gpu-report bench-gpu bench-14b bench-length wan-nano tempco-nano tempco-ablation

$(INSTALLED):
	$(REQUIRED_INTERPRETER) -m venv --clear .venv
	$(PIP_INSTALL) --no-compile --editable '.[dev]'
	$(BIN)/longpaint fetch lpips
	touch $@

# Pins the latest wheels that setup.cfg allows, for all extras. formulaic's bound would admit a pre-release of wrapt.
constraints:
	$(REQUIRED_INTERPRETER) -m venv --clear build/resolver
	build/resolver/bin/pip install --quiet --dry-run --ignore-installed --only-binary :all: --only-final wrapt \
		--report build/resolver/report.json --editable '.[dev,postgres]'
	build/resolver/bin/python .ci/write_constraints.py build/resolver/report.json constraints.txt

demo: $(INSTALLED)
	$(BIN)/longpaint sweep sweeps/quick.yaml --out runs/demo

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

programs:
	tests/install-programs

# mypy uses one core, so it runs beside the tests.
test:
	$(MAKE) --jobs 2 lint pytest

pytest: $(INSTALLED) programs
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -rs --numprocesses auto --maxprocesses 8 --dist loadfile

test-slow: $(INSTALLED)
	$(BIN)/pytest -q -s -m slow

test-gpu: $(INSTALLED)
	$(BIN)/pytest -q -s -m gpu

# ARGS may name rows and data, as in: make bench ARGS="inpaint score --data CLIPS"
bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.speed $(ARGS)

# ARGS may name parts, as in: make gpu-report ARGS="tests 14b"
gpu-report: $(INSTALLED)
	$(BIN)/python -m benchmarks.gpu_report $(ARGS)

bench-gpu:
	$(MAKE) bench ARGS=--gpu

bench-14b: $(INSTALLED)
	$(BIN)/python -m benchmarks.speed.large

bench-length: $(INSTALLED)
	$(BIN)/python benchmarks/length.py

# These train from nothing into runs/. DATA is a directory of videos.
TRAIN = $(BIN)/longpaint train --data "$(DATA)"
wan-nano tempco-nano: $(INSTALLED)
	for stage in longpaint/models/pretrained/$@/recipe/*.yaml; do \
		name=$${stage##*-}; $(TRAIN) $$stage --out runs/$@/$${name%.yaml} || exit; \
	done

SIZE ?= nano
ABLATION = $(TRAIN) experiments/tempco-$(SIZE)/train-ablation.yaml --out runs/tempco-$(SIZE)-ablation
tempco-ablation: $(INSTALLED)
	$(ABLATION)/plain --train.without hierarchy,motion,mask-awareness
	$(ABLATION)/hierarchy --train.without motion,mask-awareness
	$(ABLATION)/motion --train.without mask-awareness
	$(ABLATION)/full
