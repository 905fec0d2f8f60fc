# `make test` and `make demo` each build their own environment in the checkout.
# To use one that you already have, as it is: make test VENV=path/to/venv

PYTHON ?= python3
# Installed first and alone, so that no other package chooses a different build.
TORCH := torch==2.13.0

ifdef VENV
TEST_VENV := $(VENV)
DEMO_VENV := $(VENV)
else
TEST_VENV := .venv
DEMO_VENV := .venv-demo
TEST_SETUP := $(TEST_VENV)/.installed
DEMO_SETUP := $(DEMO_VENV)/.installed
endif

TOOLS := .venv-tools
QUICK_TESTS := tests/analysis tests/command
IN_TEST_VENV := PATH="$(abspath $(TEST_VENV))/bin:$$PATH:$(abspath $(TOOLS))/bin"

.PHONY: test test-gpu quick bytecode rules lint demo tools clean

test: lint tools bytecode
	$(IN_TEST_VENV) python -m pytest -n auto --maxprocesses 4 --dist loadfile -ra $(PYTEST_ARGS)

# All that needs no framework and no network.
quick: bytecode
	$(IN_TEST_VENV) python -m pytest -q -n auto --maxprocesses 4 $(QUICK_TESTS) $(PYTEST_ARGS)

# It installs nothing, and needs no network: $(PYTHON) must have pytest, our dependencies
# and the frameworks. The tests of a framework that sees no GPU are skipped, but not all of them may be.
test-gpu: export PYTHONPATH := $(CURDIR):$(CURDIR)/tests
test-gpu: export HF_HUB_OFFLINE := 1
test-gpu:
	@$(PYTHON) -c "from gpus import *; any(map(has_gpu, SEES_GPU)) or exit('No framework sees a GPU.')"
	$(PYTHON) -m pytest -m gpu -ra tests/verify tests/watch $(PYTEST_ARGS)

# The tests start the command hundreds of times, which takes twice as long without this.
bytecode: $(TEST_SETUP)
	$(IN_TEST_VENV) python -m compileall -q dtype_lint

# Twice, since the pages are made for the rules in the list.
rules: $(TEST_SETUP)
	$(IN_TEST_VENV) python -m dtype_lint.rules.reference
	$(IN_TEST_VENV) python -m dtype_lint.rules.reference

lint: $(TEST_SETUP)
	$(IN_TEST_VENV) ruff check .
	$(IN_TEST_VENV) ruff format --check .
	$(IN_TEST_VENV) mypy
	$(IN_TEST_VENV) lint-imports --no-cache --no-logo

demo: $(DEMO_SETUP)
	@PATH="$(abspath $(DEMO_VENV))/bin:$$PATH" bash demo/run.sh

# These are not Python packages. The one test that needs each says so and is skipped without it.
tools:
	@$(IN_TEST_VENV) sh -c 'command -v actionlint && command -v nvim' >/dev/null \
		|| micromamba create -q -y -p "$(abspath $(TOOLS))" -c conda-forge actionlint nvim \
		|| echo "actionlint or nvim is not installed, and micromamba could not install them"

# pip would compile on one core. A few files of the frameworks are for another Python, and fail.
.venv/.installed: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --no-compile $(TORCH)
	.venv/bin/python -m pip install --quiet --no-compile -r requirements-dev.txt -e .
	.venv/bin/python -W ignore -m compileall -qq -j 0 -x /tests/ .venv/lib || true
	touch $@

.venv-demo/.installed: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/python -m pip install --quiet $(TORCH)
	.venv-demo/bin/python -m pip install --quiet -e ".[torch]"
	touch $@

clean:
	rm -rf .venv .venv-demo $(TOOLS) build dist
