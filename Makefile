export PATH := $(CURDIR)/.venv/bin:$(CURDIR)/.tools/usr/bin:$(PATH)

.PHONY: demo test test-vllm lint proto generated setup

demo:
	@scripts/setup.sh demo
	.venv/bin/latentwatch demo

test: setup
	.venv/bin/pytest -m "not vllm_extended"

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

# The protobuf code and the reference pages under docs/.
generated: proto
	.venv/bin/python -m scripts.generate_docs

setup:
	@scripts/setup.sh test
