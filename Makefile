PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLER ?= $(BIN)/python -m pip install
PIP := $(INSTALLER) --quiet -c constraints.txt
LOWEST := .venv-lowest

.PHONY: demo test test-lowest lint docs check-wheel

demo: $(VENV)/.installed
	$(BIN)/pbgnet demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest -q -n auto --dist worksteal

test-lowest: $(LOWEST)/.installed
	$(LOWEST)/bin/pytest -q -n auto --dist worksteal

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: $(VENV)/.installed-dev
	$(BIN)/zensical build --clean --strict

check-wheel: $(VENV)/.installed-dev
	.ci/check-wheel

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) -e .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(PIP) -e '.[dev]'
	touch $@

# Each dependency at the lowest version that pyproject.toml allows, except torch, which constraints.txt pins.
# pip installs torch, because uv ignores pip's settings, which may point to a small build.
$(LOWEST)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/python -m pip install --quiet --no-deps --no-compile -c constraints.txt torch uv
	$(LOWEST)/bin/uv pip install --quiet --system-certs --python $(LOWEST) --resolution lowest-direct \
		-c constraints.txt -e '.[dev]'
	touch $@
