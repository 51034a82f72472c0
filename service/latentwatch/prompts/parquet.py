"""Parquet files, a batch of rows at a time."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from latentwatch.errors import InputError, cause_of
from latentwatch.extras import need_extra
from latentwatch.prompts.records import (
    ANSWER_FIELDS,
    EXAMPLE_FIELDS,
    FIELDS,
    LABEL_FIELD,
    REQUEST_FIELDS,
    Records,
    plain_name,
)

BATCH_ROWS = 256


def is_parquet(path: Path) -> bool:
    if not (os.access(path, os.R_OK) and path.is_file()):
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def parquet_records(path: Path, field: str | None) -> Records:
    need_extra("parquet", f"Reading {path}")
    import pyarrow
    from pyarrow.parquet import ParquetFile

    wanted = {plain_name(field or ""), "body", "context", *(name for group in FIELDS for name in group)}
    wanted |= {*ANSWER_FIELDS, LABEL_FIELD, *EXAMPLE_FIELDS, *REQUEST_FIELDS}
    try:
        with ParquetFile(path) as file:
            columns = [name for name in file.schema_arrow.names if plain_name(name) in wanted]  # others may be images
            batches = file.iter_batches(BATCH_ROWS, columns=columns or None)
            rows = (_tidy(row) for batch in batches for row in batch.to_pylist())
            yield from ((f"row {number}", row) for number, row in enumerate(rows, 1))
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} as Parquet: {cause_of(error)}.") from error


def _tidy(value: Any, in_tools: bool = False) -> Any:
    """Takes out the nulls with which Parquet gives each tool, and each call, the fields of all the others."""
    if isinstance(value, list):
        return [_tidy(item, in_tools) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {name: item for name, item in value.items() if item is not None or not in_tools}
    return {name: _tidy(item, in_tools or name in ("tools", "tool_calls")) for name, item in kept.items()}
