PYTHON ?= python3.14
HOST_PYTHON ?= PYENV_VERSION=3.11 python3.11
BIN := .venv/bin
INSTALLED := .venv/.installed
PEER := runs/nnunet
HOST := runs/host
CPU_ONLY := runs/cpu-only
DATA ?= ../shared/data
BCV ?= data/bcv
CARD ?= $(or $(PHTRANS_TEST_DATA),../shared)/simulated_card

.PHONY: demo test simulated lint bundles bench gpu hosts

demo: $(INSTALLED)
	$(BIN)/phtrans demo

test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup
	if [ -d $(CARD) ]; then $(MAKE) simulated; else test -z "$$PHTRANS_REQUIRE_TEST_DATA"; fi

simulated: $(CPU_ONLY)/.installed
	CPATH=$(CPU_ONLY)/include LD_LIBRARY_PATH=$(abspath $(CPU_ONLY))/lib OMP_NUM_THREADS=1 \
	$(CARD)/run $(CPU_ONLY)/bin/python -m pytest -p card tests/gpu

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bundles: $(INSTALLED)
	$(BIN)/python -c "from phtrans_monai.bundle.writer import write_shipped_bundles; write_shipped_bundles('bundles')"

bench: $(INSTALLED) $(PEER)/.installed
	$(BIN)/python benchmarks/speed.py $(DATA) $(BCV) $(PEER)/bin/python $(FLAGS)

gpu: $(INSTALLED)
	$(BIN)/pytest tests/gpu
	$(BIN)/python benchmarks/gpu.py

hosts: $(INSTALLED)
	$(HOST_PYTHON) -m venv $(HOST)
	HOST_ENVIRONMENT=$(HOST) $(BIN)/pytest tests/hosts/monai_label.py
	$(HOST_PYTHON) -m venv $(HOST)-deploy
	$(BIN)/uv pip install --quiet --python $(HOST)-deploy/bin/python --requirements pyproject.toml \
		pytest hypothesis monai-deploy-app-sdk==4.0.0
	$(HOST)-deploy/bin/pip install --quiet --no-deps --ignore-requires-python --editable .
	ulimit -s 32768 && $(HOST)-deploy/bin/pytest tests/hosts/monai_deploy.py

# The simulated card cannot load beside a CUDA build of torch, which is all that pip offers for Linux.
$(CPU_ONLY)/.installed: $(INSTALLED)
	micromamba create --quiet --yes --prefix ./$(CPU_ONLY) --channel conda-forge python=3.13 pytorch-cpu=2.14
	$(BIN)/uv pip install --quiet --python $(CPU_ONLY)/bin/python --requirements pyproject.toml pytest hypothesis
	touch $@

$(PEER)/.installed: $(INSTALLED)
	$(PYTHON) -m venv $(PEER)
	$(BIN)/uv pip install --quiet --python $(PEER)/bin/python 'torch<2.16' nnunetv2==2.8.1
	touch $@

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[dev]"
	touch $@
