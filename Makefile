PYTHON ?= python3
BIN := .venv/bin
FOLDERS := $(patsubst %/__init__.py,%,$(wildcard */__init__.py))
PACKAGES := $(addprefix -p gyrec.,$(FOLDERS))
EXTRAS := als,avro,protobuf,ray

.PHONY: demo test lint lowest kafka bench docs

demo: .venv/runtime
	$(BIN)/gyrec demo

test: .venv/dev
	@# The tests start hundreds of processes, which should neither parse the source again nor spin for a core.
	PYTHONDONTWRITEBYTECODE= OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@# The folders install under one name, so mypy needs a parent of that name.
	parent=$$(mktemp -d) && ln -s "$(CURDIR)" $$parent/gyrec && \
	  (cd $$parent && "$(CURDIR)/$(BIN)/mypy" --config-file gyrec/pyproject.toml $(PACKAGES)); \
	  status=$$?; rm -r $$parent; exit $$status

# Every dependency at its lower bound, in an environment of its own.
lowest: | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .cache/lowest
	$(BIN)/uv pip install --quiet --python .cache/lowest --resolution lowest-direct --editable '.[$(EXTRAS)]'
	NUMBA_CACHE_DIR=.cache/lowest/kernels .cache/lowest/bin/python -m tests.lowest

kafka: .venv/dev
	@exec $(BIN)/python -m tests.broker

bench: .venv/bench
	$(BIN)/python -m benchmarks $(ARGS)

docs: .venv/dev
	$(BIN)/python -m docs.generate

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/runtime: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable .
	@touch $@

.venv/dev .venv/bench: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[dev,$(@F)]'
	@touch $@
