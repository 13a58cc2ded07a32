PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python
WHERE := command -v relevo >/dev/null || echo "To use relevo in this shell: alias relevo='$(CURDIR)/$(BIN)/relevo'" >&2
DIR ?= .
# Through the environment and unexpanded, so that the request reaches Relevo exactly as it was typed.
override TASK := $(value TASK)
export TASK DIR

.PHONY: demo run test lint lock

demo: .venv/core
	@$(BIN)/relevo demo
	@$(WHERE)

run: .venv/core
	@test -n "$$TASK" || { echo 'Say what to do: make run DIR=../your-project TASK="explain this repository"' >&2; exit 2; }
	@$(WHERE)
	@echo "Give flags here as ARGS='--max-cost 1'. Go to $$DIR before you run any relevo command below." >&2
	@$(BIN)/relevo run -C "$$DIR" $(ARGS) -- "$$TASK"

test: .venv/all
	@sh tests/programs/install.sh
	PATH="$(CURDIR)/$(BIN):$(CURDIR)/.venv/programs/bin:$$PATH" pytest -q -n 4 --dist worksteal $(ARGS)

lint: .venv/all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-header --no-annotate --output-file requirements.txt

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit("Relevo needs Python 3.11 or later. Name one: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint requirements.txt uv

.venv/core: pyproject.toml requirements.txt | $(BIN)/uv
	$(INSTALL) --constraint requirements.txt --editable .
	@touch $@

.venv/all: pyproject.toml requirements.txt | $(BIN)/uv
	$(INSTALL) --requirement requirements.txt --editable .
	@touch $@ .venv/core
