# Each target does its own set-up. It needs Python 3.11 or later and a C compiler.

PYTHON ?= python3
BIN := .venv/bin

# Tests start thousands of processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench fuzz wheelhouse check-wheelhouse clean

demo: .venv/.installed
	$(BIN)/staysail demo

test: .venv/.installed-dev
	$(BIN)/pytest -n 3 --dist loadfile

lint: .venv/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# ONLY=name runs one benchmark.
bench: .venv/.installed-dev
	$(BIN)/pip install --quiet --disable-pip-version-check -e '.[bench]'
	PYTHONPATH=tests $(BIN)/python -m benchmarks $(ONLY)

# Each target runs for SECONDS.
SECONDS ?= 60
fuzz: .venv/.installed-dev
	$(BIN)/pip install --quiet --disable-pip-version-check atheris
	$(BIN)/python tests/fuzz/fuzz.py message -max_total_time=$(SECONDS)
	$(BIN)/python tests/fuzz/fuzz.py journal -max_total_time=$(SECONDS)

# Proton links to OpenSSL and Cyrus SASL if pkg-config finds them, and Staysail uses neither.
# Pip's cache does not tell the two builds apart, so this one has a cache of its own.
EXTRAS ?= all
wheelhouse:
	$(check-python)
	$(call check-compiler,$(PYTHON))
	rm -rf build/wheels
	$(PYTHON) -m venv --clear build/venv
	PKG_CONFIG_PATH= PKG_CONFIG_LIBDIR=/dev/null build/venv/bin/pip wheel --quiet \
	  --disable-pip-version-check --cache-dir build/pip-cache --wheel-dir build/wheels \
	  '.$(if $(EXTRAS),[$(EXTRAS)])'
	rm -rf wheelhouse
	mv build/wheels wheelhouse

check-wheelhouse:
	$(PYTHON) tests/project/check_wheelhouse.py wheelhouse '$(EXTRAS)'

clean:
	rm -rf .venv build dist wheelhouse
	rm -rf .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache
	find . -name __pycache__ -type d -prune -exec rm -rf {} +

define check-python
@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
  echo "Staysail needs Python 3.11 or later, and $(PYTHON) is older or missing." \
    "Name another: make PYTHON=python3.11 $(MAKECMDGOALS)" >&2; exit 1; }
@$(PYTHON) -c 'import ensurepip, venv' 2>/dev/null || { \
  echo "$(PYTHON) cannot create virtual environments. On Debian: apt install python3-venv" >&2; \
  exit 1; }
endef

# Proton is compiled as it is installed, and pip buries the cause when that fails.
define check-compiler
@command -v $(firstword $(CC)) >/dev/null || { \
  echo "Proton needs a C compiler, and $(CC) is missing. On Debian: apt install gcc libc6-dev" >&2; \
  exit 1; }
@test -f "$$($(1) -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h" || { \
  echo "Proton needs the Python headers. On Debian: apt install python3-dev" >&2; exit 1; }
endef

# The target is pip because a failed `venv` leaves bin/python behind.
$(BIN)/pip:
	$(check-python)
	$(PYTHON) -m venv .venv

# `make -j demo test` must not run two pips in one environment.
.NOTPARALLEL:

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(call check-compiler,$(BIN)/python)
	$(BIN)/pip install --quiet --disable-pip-version-check -e .
	@touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	$(call check-compiler,$(BIN)/python)
	$(BIN)/pip install --quiet --disable-pip-version-check -e '.[dev]'
	@touch $@ .venv/.installed
