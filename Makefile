PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test lint protos

run: $(VENV)/.installed  ## Install, and run the main job. Pass options as ARGS="--speed 5".
	$(BIN)/sidelink run $(ARGS)

test: $(VENV)/.installed  ## Install, and run the tests, four files at a time. Those that need torch are skipped without it.
	$(BIN)/python -m compileall -q shared server client launch  # once, and not in every process that a test starts
	$(BIN)/python -m pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Flower needs protobuf 6. The last grpcio-tools that writes for it has no build for Python 3.15.
protos:  ## Generate the Python modules again after a change to a .proto file.
	python3.14 -m venv $(VENV)/protoc
	$(VENV)/protoc/bin/python -m pip install --quiet grpcio-tools==1.81.2
	$(VENV)/protoc/bin/python -m grpc_tools.protoc -I shared --python_out=shared --pyi_out=shared shared/sidelink_shared/transport/*.proto

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[test]"
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --editable ".[dev,torch]"
	touch $@
