export PATH := $(CURDIR)/.venv/bin:$(CURDIR)/.tools/usr/bin:$(CURDIR)/.tools/conda/bin:$(PATH)

.PHONY: demo test test-vllm test-cluster lint proto generated setup

demo:
	@scripts/setup.sh demo
	.venv/bin/latentwatch demo

test: setup
	.venv/bin/pytest -m "not vllm_extended" --numprocesses 2 --dist loadgroup --durations 15

test-vllm: setup
	@scripts/setup.sh vllm
	.venv/bin/pytest -m "vllm or vllm_extended"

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
