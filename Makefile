PYTHON ?= python3
BIN := .venv/bin

.PHONY: compare test lint

compare: .venv/has-base
	$(BIN)/python -m workbench compare $(ARGS)

test: .venv/has-test
	$(BIN)/python -m pytest -n auto --maxprocesses 8 --dist worksteal $(ARGS)

lint: .venv/has-test .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	find cuda examples tests \( -name '*.cu' -o -name '*.cuh' -o -name '*.cpp' -o -name '*.h' \) \
		-exec $(BIN)/clang-format --dry-run --Werror {} +

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# has-test installs the extra `test`, and so on.
.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".$(if $(filter base,$*),,[$*])"
	touch $@
