# Every target sets up what it needs, given Python 3.11 or newer. Pass options as ARGS="...".

PYTHON ?= python3
BIN := .venv/bin
INSTALL := -m pip install -qq
OIDC := .tools/oidc

.PHONY: demo test lint chaos bench constraints

demo: .venv/has-sendonce
	@$(BIN)/sendonce demo $(ARGS)

test: .venv/has-dev $(OIDC)/installed
	$(BIN)/pytest -n 2 $(ARGS)

lint: .venv/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

chaos: .venv/has-dev
	$(BIN)/python -m tests.chaos $(ARGS)

bench: .venv/has-dev .venv/has-bench
	$(BIN)/python -m bench $(ARGS)

# Keeps the pins that still fit. ARGS=--upgrade moves them all.
constraints: $(BIN)/pip
	$(BIN)/python $(INSTALL) uv
	$(BIN)/uv pip compile pyproject.toml --quiet --all-extras --universal --python-version 3.11 \
		--no-annotate --custom-compile-command "make constraints" -o constraints.txt $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"sendonce needs Python 3.11 or newer. Name one, as in: make PYTHON=python3.13")'
	$(PYTHON) -m venv .venv

.venv/has-sendonce: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/python $(INSTALL) -c constraints.txt -e .
	@touch $@

.venv/has-dev .venv/has-bench: .venv/has-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/python $(INSTALL) -c constraints.txt -e '.[$*]'
	@touch $@ .venv/has-sendonce

# The sign-in tests' identity provider. Its dependencies stay apart from ours.
$(OIDC)/installed: tests/oidc-requirements.txt
	$(PYTHON) -m venv --clear $(OIDC)
	$(OIDC)/bin/python $(INSTALL) -r $<
	@touch $@
