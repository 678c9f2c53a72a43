PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# The tests start hundreds of processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all lint generate clean

demo: $(VENV)/.product
	@$(BIN)/vloop demo

test: ONLY := -m "not system and not slow"
test test-all: $(VENV)/.tools
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ONLY) $(ARGS)

lint: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Rewrites the committed files that come from the catalog.
generate: $(VENV)/.product
	cd $(BIN) && ./vloop render $(CURDIR)  # away from the example vloop.toml, which disables an alert
	$(BIN)/python -m vloop_otel.monitor.deploy.reference > docs/reference/metrics.md

clean:
	rm -rf $(VENV) .cache vloop-demo

$(VENV)/.product: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	@echo "Installing into $(VENV). Embedded ClickHouse is large, so the first time takes a few minutes."
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) pip
	$(INSTALL) --editable '.[all]'
	@touch $@

$(VENV)/.tools: $(VENV)/.product
	$(INSTALL) --group test --group lint
	@touch $@
