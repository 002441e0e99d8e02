PYTHON ?= python3
VENV := .venv
CLIENTS_VENV := build/clients
WHEEL_VENV := build/wheel-tools
ARM_PYTHON := build/arm-python
QUICK_TESTS := core files ledger pipeline wire api/test_completions.py models/kernels/test_linear.py \
	worker/engine/test_sampling.py test_docs.py
KERNELS := $(shell find models/kernels -type f)
PIP_INSTALL := $(VENV)/bin/python -m pip install --quiet --constraint constraints.txt
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)

# Several tests run at once, so a library's idle threads must not spin.
test test-quick: export OMP_WAIT_POLICY := passive
test test-quick: export OPENBLAS_NUM_THREADS := 1

.PHONY: demo docs wheel test test-quick test-clients lint check-install check-arm

demo: $(VENV)/installed
	@scripts/install-programs $(VENV) redis
	mkdir -p out
	$(VENV)/bin/promptmill run examples/prompts.jsonl -o out/demo.jsonl --temperature 0.3
	@head -n 2 out/demo.jsonl

# In the order of their folders, the console's tests share a browser and a service.
test: $(VENV)/installed-dev
	@scripts/install-programs $(VENV) redis postgres chromium
	$(VENV)/bin/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

test-quick: $(VENV)/installed-dev
	@scripts/install-programs $(VENV) redis
	$(VENV)/bin/pytest --quick --numprocesses 2 --dist loadfile $(addprefix tests/,$(QUICK_TESTS))

test-clients: $(VENV)/installed-dev $(CLIENTS_VENV)/installed
	@scripts/install-programs $(VENV) redis
	$(VENV)/bin/python -m tests.clients.run $(CLIENTS_VENV)/bin/python $(PYTEST_ARGS)

lint: $(VENV)/installed-dev
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

docs: $(VENV)/installed
	$(VENV)/bin/python -m scripts.doc_tables

# The wheel is built from the source archive, which proves that complete. auditwheel names the oldest glibc that runs it.
wheel: $(WHEEL_VENV)/installed
	rm -rf build/wheel dist/promptmill-*.whl
	PROMPTMILL_REQUIRE_NATIVE=1 SKBUILD_CMAKE_DEFINE=EVERY_KERNEL=ON $(WHEEL_VENV)/bin/python -m build --quiet --outdir build/wheel
	PATH="$(CURDIR)/$(WHEEL_VENV)/bin:$$PATH" auditwheel repair --wheel-dir dist build/wheel/*.whl

check-install: $(VENV)/installed-dev wheel
	scripts/check-install $(VENV) dist/promptmill-*.whl

# It needs Debian or Ubuntu, with cmake, qemu-user and g++-aarch64-linux-gnu.
check-arm: $(ARM_PYTHON)/installed
	scripts/check-arm $(VENV) $(ARM_PYTHON)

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

# The client libraries pin versions of their own, so they stay out of $(VENV). pip takes a minute over them.
$(CLIENTS_VENV)/installed: tests/clients/requirements.txt | $(VENV)/installed-dev
	$(PYTHON) -m venv --without-pip $(CLIENTS_VENV)
	$(VENV)/bin/uv pip install --quiet --python $(CLIENTS_VENV) --requirement $<
	@touch $@

$(ARM_PYTHON)/installed: scripts/install-arm-python $(VENV)/installed-dev
	scripts/install-arm-python $(VENV) $(ARM_PYTHON)

$(WHEEL_VENV)/installed:
	$(PYTHON) -m venv $(WHEEL_VENV)
	$(WHEEL_VENV)/bin/python -m pip install --quiet 'build>=1.4' 'auditwheel>=6' patchelf
	@touch $@
