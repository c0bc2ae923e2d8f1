PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
PEER := runs/nnunet
HOST := runs/host
DATA ?= ../shared/data
CARD ?= $(or $(PHTRANS_TEST_DATA),../shared)/simulated_card

.PHONY: demo test lint bundles bench gpu hosts

demo: $(INSTALLED)
	$(BIN)/phtrans demo

test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup
	if [ -d $(CARD) ]; then OMP_NUM_THREADS=1 $(CARD)/run $(BIN)/python -m pytest -p card tests/gpu; \
	else test -z "$$PHTRANS_REQUIRE_TEST_DATA"; fi

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bundles: $(INSTALLED)
	$(BIN)/python -c "from phtrans_monai.bundle.writer import write_shipped_bundles; write_shipped_bundles('bundles')"

bench: $(INSTALLED) $(PEER)/.installed
	$(BIN)/python benchmarks/speed.py $(DATA) $(PEER)/bin/python $(FLAGS)

gpu: $(INSTALLED)
	$(BIN)/pytest tests/gpu
	$(BIN)/python benchmarks/gpu.py

hosts: $(INSTALLED)
	$(PYTHON) -m venv $(HOST)
	HOST_ENVIRONMENT=$(HOST) $(BIN)/pytest tests/hosts/monai_label.py
	$(PYTHON) -m venv $(HOST)-deploy
	$(HOST)-deploy/bin/pip install --quiet torch==2.13.0 --editable . pytest hypothesis monai-deploy-app-sdk==4.0.0
	ulimit -s 32768 && $(HOST)-deploy/bin/pytest tests/hosts/monai_deploy.py

$(PEER)/.installed:
	$(PYTHON) -m venv $(PEER)
	$(PEER)/bin/pip install --quiet torch==2.13.0 nnunetv2==2.8.1
	touch $@

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0 --editable ".[dev]"
	touch $@
