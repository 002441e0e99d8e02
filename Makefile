PYTHON ?= python3
VENV := .venv
CLIENTS_VENV := build/clients
KERNELS := $(shell find models/kernels -type f)
PIP_INSTALL := $(VENV)/bin/python -m pip install --quiet --constraint constraints.txt
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)

.PHONY: demo test test-clients lint check-install

demo: $(VENV)/installed
	@scripts/install-programs $(VENV) redis
	mkdir -p out
	$(VENV)/bin/promptmill run examples/prompts.jsonl -o out/demo.jsonl --temperature 0.3
	@head -n 2 out/demo.jsonl

test: $(VENV)/installed-dev
	@scripts/install-programs $(VENV) redis postgres chromium
	$(VENV)/bin/pytest --numprocesses 3 --dist loadfile

test-clients: $(VENV)/installed-dev $(CLIENTS_VENV)/installed
	@scripts/install-programs $(VENV) redis
	$(VENV)/bin/python -m tests.clients.run $(CLIENTS_VENV)/bin/python

lint: $(VENV)/installed-dev
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

check-install: $(VENV)/installed-dev
	scripts/check-install $(VENV)

$(VENV)/bin/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml $(KERNELS) | $(VENV)/bin/python
	@echo "Installing Promptmill into $(VENV) and compiling its kernels. This takes a few minutes."
	$(PIP_INSTALL) --editable .
	@touch $@

$(VENV)/installed-dev: pyproject.toml $(KERNELS) | $(VENV)/bin/python
	@echo "Installing Promptmill and its test tools into $(VENV). This takes a few minutes."
	PROMPTMILL_REQUIRE_NATIVE=1 $(PIP_INSTALL) --editable '.[dev]'
	@touch $@ $(VENV)/installed

# The client libraries pin versions of their own, so they stay out of $(VENV).
$(CLIENTS_VENV)/installed: tests/clients/requirements.txt
	$(PYTHON) -m venv $(CLIENTS_VENV)
	$(CLIENTS_VENV)/bin/python -m pip install --quiet --no-compile --requirement $<
	@touch $@
