PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-lowest lint setup

demo: setup
	$(BIN)/topla demo

test: setup
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n logical --maxprocesses 4 --dist worksteal $(ARGS)

# Tests that use every dependency between them. `make test-lowest LOWEST=tests/fitting` runs others.
LOWEST := tests/members/test_providers.py tests/members/test_host.py tests/chat/agents/test_half_calls.py \
	tests/data/test_tables.py tests/fitting/test_text.py tests/tasks/test_number_equality.py \
	tests/tasks/meaning/test_wording.py tests/cli/test_commands.py::test_from_questions_to_predictions

test-lowest:
	PYTHON=$(PYTHON) scripts/install_lowest.sh
	OMP_NUM_THREADS=1 .tools/lowest/bin/python -m pytest -q $(LOWEST)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "topla_lc needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	scripts/install_cpu_torch.sh $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[local,dev]'
	touch $@
