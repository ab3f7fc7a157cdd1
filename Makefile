PYTHON ?= python3
VENV ?= .venv
PEERS ?= .venv-peers
NEWEST_PYTHON ?= python3.15
BIN := $(VENV)/bin
PROTO := proto/robfed_common/wire/v1/federation.proto
UV := $(BIN)/uv -q
# Stubs refuse a protobuf older than their generator, so this one matches protobuf's floor.
# It runs in an environment of its own, or it would hold the tests to that old protobuf too.
PROTOC := $(UV) run --isolated --no-project --python $(BIN)/python --with grpcio-tools==1.81.0 \
	python -m grpc_tools.protoc -Iproto
# The quick tests but the slowest, which exercise our own logic more than any library.
MOST_TESTS := -q -n 2 --ignore tests/faults/test_resume.py --ignore tests/faults/test_fault_kinds.py

.PHONY: bench run test test-slow test-browser test-figures test-dask test-docker test-network test-kubernetes test-kubelet test-soak test-windows test-oldest test-newest beside-flower lint stubs stubs-current

run: $(VENV)/.installed  ## Run the demo
	$(BIN)/robfed run

test: $(VENV)/.developer  ## Run the quick tests
	$(BIN)/pytest -q -n 2

test-slow: $(VENV)/.developer  ## Run the tests that take over two seconds each
	$(BIN)/pytest -q -n 2 -m slow

test-browser: $(VENV)/.developer  ## Test the pages; needs Chromium. ROBFED_SCREENSHOTS=DIR saves them
	$(BIN)/pytest -q -m browser tests/web

test-figures: $(VENV)/.developer  ## Measure the documented accuracies again; needs ROBFED_DATA
	$(BIN)/pytest -v -s -m figures tests/figures tests/research

test-dask: $(VENV)/.developer  ## Test sweeps on a Dask cluster; needs ROBFED_DATA and unshare
	$(BIN)/python -m pip install -q -e '.[dask]'
	$(BIN)/pytest -q -m dask tests/research $(ARGS)

test-docker: $(VENV)/.developer  ## Test the containers; needs a Docker engine and Compose
	$(BIN)/pytest -q -m docker tests/deployment

test-network: $(VENV)/.developer  ## Test across network namespaces; needs root, nftables and VDE
	$(BIN)/pytest -q -m network tests/deployment

test-kubernetes: $(VENV)/.developer  ## Submit the manifests; needs kube-apiserver, etcd and kubectl
	$(BIN)/pytest -q -m kubernetes tests/deployment

test-kubelet: $(VENV)/.developer  ## Run the manifests on a node; see tests/support/node.py
	$(BIN)/pytest -q -m kubelet tests/deployment

test-windows: $(VENV)/.developer  ## Test on Windows's Python; WINDOWS_PYTHON names what starts it
	$(BIN)/pytest -q -m windows tests/deployment

test-oldest: $(VENV)/.developer  ## Test on the oldest dependencies that pyproject.toml allows
	$(UV) venv --clear --python $(BIN)/python .venv-oldest
	$(UV) pip compile pyproject.toml --python .venv-oldest --no-deps --resolution lowest-direct \
		--output-file .venv-oldest/floors.txt
	$(UV) pip install --python .venv-oldest --compile-bytecode -c .venv-oldest/floors.txt -e '.[dev,privacy]'
	.venv-oldest/bin/pytest $(MOST_TESTS)

# dm-tree has no wheel for the newest Python, and only dp-accounting's own tests use it.
test-newest: $(VENV)/.developer  ## Test on NEWEST_PYTHON, with the newest dependencies
	$(UV) venv --clear --python $(NEWEST_PYTHON) .venv-newest
	echo "dm-tree; sys_platform == 'none'" >.venv-newest/unused.txt
	$(UV) pip install --python .venv-newest --compile-bytecode --override .venv-newest/unused.txt -e '.[dev,privacy]'
	.venv-newest/bin/pytest $(MOST_TESTS)

beside-flower: $(VENV)/.developer  ## Check that one environment can hold both robfed and Flower
	grep ^flwr benchmarks/speed/peers.txt | $(UV) pip compile --python $(BIN)/python pyproject.toml - >/dev/null

bench: $(VENV)/.developer $(PEERS)/.installed  ## Measure speed and memory; needs Linux. Try ARGS=--help
	$(BIN)/python -m benchmarks.speed --peers $(PEERS)/bin/python $(ARGS)

test-soak: $(VENV)/.developer  ## Ten thousand exchanges while clients and the coordinator are killed
	$(BIN)/pytest -q -s -m soak

lint: $(VENV)/.developer stubs-current
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

stubs: $(VENV)/.developer  ## Regenerate the protobuf stubs
	$(PROTOC) --python_out=common --pyi_out=common $(PROTO)

stubs-current: $(VENV)/.developer
	fresh=$$(mktemp -d) && trap 'rm -r $$fresh' EXIT && \
	$(PROTOC) --python_out=$$fresh --pyi_out=$$fresh $(PROTO) && \
	diff -r -x __init__.py -x __pycache__ $$fresh/robfed_common/wire/v1 common/robfed_common/wire/v1

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# ByzFL's rules need only PyTorch and SciPy of all that it asks for.
$(PEERS)/.installed: benchmarks/speed/peers.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/python -m pip install -q -r $<
	$(PEERS)/bin/python -m pip install -q --no-deps byzfl==0.0.11
	touch $@

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.developer: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[dev,privacy]'
	touch $@
