export PATH := $(CURDIR)/.venv/bin:$(CURDIR)/.tools/usr/bin:$(CURDIR)/.tools/conda/bin:$(PATH)

.PHONY: demo test test-vllm lint proto generated setup

demo:
	@scripts/setup.sh demo
	.venv/bin/latentwatch demo

test: setup
	.venv/bin/pytest -m "not vllm_extended" --numprocesses 2 --dist loadgroup --durations 15

test-vllm: setup
	.venv/bin/pytest -m "vllm or vllm_extended"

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
