PYTHON ?= python3
BIN := .venv/bin
TORCH := torch==2.13.0

.PHONY: demo test bench bench-guard bench-peers gpu-report soak fuzz images manifests lint format

demo: .venv/.core
	$(BIN)/refgame demo

# torch's idle threads would otherwise spin on the cores that the other test processes need.
# Without bytecode, each process that a test starts would compile the package again.
test: .venv/.dev
	OMP_WAIT_POLICY=passive PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses auto \
		--maxprocesses 4 --dist loadfile --no-loadscope-reorder

soak fuzz: .venv/.dev
	PYTHONPATH=tests $(BIN)/python -m $@ $(ARGS)

bench: .venv/.dev
	$(BIN)/python -m benchmarks $(ARGS)

bench-guard: .venv/.core
	$(BIN)/python -m benchmarks.guard $(ARGS)

# Without a network, the installs fail and the report says what it skipped.
gpu-report: .venv/.core
	-$(BIN)/pip install --quiet pytest
	-$(BIN)/pip install --quiet $(TORCH) torchvision
	-cuda=$$($(BIN)/python -c 'import torch; print((torch.version.cuda or "").split(".")[0])'); \
		test -z "$$cuda" || $(BIN)/pip install --quiet $(TORCH) --editable ".[dali-cuda$$cuda]"
	$(BIN)/python -m benchmarks.gpu_report $(ARGS)

bench-peers: .venv-peers/.ready
	.venv-peers/bin/python -m benchmarks $(ARGS)

# Builds both images with buildah, and fetches a batch from the CPU's.
images:
	docker/check_images.sh $(ARGS)

# Needs etcd, kube-apiserver and kubectl, such as conda-forge's.
manifests:
	docker/check_manifests.sh

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: .venv/.dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

.venv/.core: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"refgame needs Python 3.11 or newer: run make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install $(TORCH) --editable .
	touch $@

.venv/.dev: .venv/.core requirements-dev.txt
	$(BIN)/pip install $(TORCH) --editable ".[parquet,plot,service]" --requirement requirements-dev.txt
	touch $@

.venv-peers/.ready: pyproject.toml benchmarks/requirements-peers.txt
	test -x .venv-peers/bin/pip || $(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --editable ".[parquet,plot,service]" --requirement benchmarks/requirements-peers.txt
	touch $@
