GPU_PYTHON := $(shell command -v python3)
export PATH := $(CURDIR)/.venv/bin:$(CURDIR)/.tools/usr/bin:$(CURDIR)/.tools/conda/bin:$(PATH)

.PHONY: demo test test-vllm test-gpu test-cluster lint proto generated setup

demo:
	@scripts/setup.sh demo
	.venv/bin/latentwatch demo

test: setup
	.venv/bin/pytest -m "not vllm_extended" --numprocesses 2 --dist loadgroup --no-loadscope-reorder --durations 15

test-vllm: setup
	@scripts/setup.sh vllm
	.venv/bin/pytest -m "vllm or vllm_extended"

# For a machine with a card. GPU_PYTHON needs a stock vLLM, pytest, hypothesis and this checkout; it is not .venv's.
test-gpu:
	$(GPU_PYTHON) -m pytest tests/kernels
	$(GPU_PYTHON) -m benchmarks.gpu
	$(GPU_PYTHON) -m benchmarks.gpu.serving

# CLUSTER_IMAGES=DIR keeps the images that it builds, for the next run.
test-cluster: setup
	.venv/bin/pytest tests/cluster --exitfirst --verbose --capture=no --timeout 3600

lint: setup
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports
	.venv/bin/buf lint proto

proto: setup
	scripts/generate_proto.sh service

# The protobuf code, the reference pages, the dashboard and the files that are made from the chart.
generated: proto
	.venv/bin/python -m scripts.generate

setup:
	@scripts/setup.sh test
