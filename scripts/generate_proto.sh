#!/usr/bin/env bash
# Usage: generate_proto.sh OUT_DIR. Writes the Python code for proto/ under OUT_DIR.
# The generator is the one for protobuf 5.29, the oldest runtime that vLLM admits: newer code refuses to import there.
set -euo pipefail
cd "$(dirname "$0")/.."
PYTHONPATH=.tools/protoc .venv/bin/python -m grpc_tools.protoc -I proto \
  --python_out="$1" --pyi_out="$1" --grpc_python_out="$1" proto/latentwatch/v1/*.proto
