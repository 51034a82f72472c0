"""Parquet files, a batch of rows at a time."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from latentwatch.errors import InputError, cause_of
from latentwatch.prompts.formats import PROMPT_NAMES
from latentwatch.prompts.records import Records
from latentwatch.prompts.values import key
from latentwatch.util.extras import need_extra

BATCH_ROWS = 256


def parquet_records(path: Path, field: str | None) -> Records:
    need_extra("parquet", f"Reading {path}")
    import pyarrow
    from pyarrow.parquet import ParquetFile

    wanted = {*PROMPT_NAMES, "body", key((field or "").partition(".")[0])}
    try:
        with ParquetFile(path) as file:
            columns = [one.name for one in file.schema_arrow if key(one.name) in wanted or not _is_bulk(str(one.type))]
            batches = file.iter_batches(BATCH_ROWS, columns=columns or None)
            rows = (_tidy(row) for batch in batches for row in _in_microseconds(batch).to_pylist())
            yield from ((f"row {number}", row) for number, row in enumerate(rows, 1))
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"Cannot read {path} as Parquet: {cause_of(error)}.") from error


def _is_bulk(kind: str) -> bool:
    """Tells a column of images or of embeddings by its type. Python cannot hold a nested time in nanoseconds."""
    return "binary" in kind or ("<" in kind and "string" not in kind) or ("[ns" in kind and kind[:9] != "timestamp")


def _in_microseconds(batch: Any) -> Any:
    """Makes times plain UTC, at the precision of `datetime`."""
    import pyarrow

    columns = [
        column.cast(pyarrow.timestamp("us"), safe=False) if pyarrow.types.is_timestamp(column.type) else column
        for column in batch.columns
    ]
    return pyarrow.record_batch(columns, names=batch.schema.names)


def _tidy(value: Any, in_tools: bool = False) -> Any:
    """Makes objects of maps, and takes out the nulls with which Parquet gives each tool the fields of all others."""
    if isinstance(value, list) and value and isinstance(value[0], tuple):
        value = {str(name): item for name, item in value}
    if isinstance(value, list):
        return [_tidy(item, in_tools) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {name: item for name, item in value.items() if item is not None or not in_tools}
    return {name: _tidy(item, in_tools or name in ("tools", "tool_calls")) for name, item in kept.items()}
