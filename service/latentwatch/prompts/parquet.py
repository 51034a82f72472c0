"""Parquet files, a batch of rows at a time."""

from __future__ import annotations

import os
from pathlib import Path

from latentwatch.errors import InputError, cause_of
from latentwatch.extras import need_extra
from latentwatch.prompts.records import ANSWER_FIELDS, FIELDS, LABEL_FIELD, Records, plain_name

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
    wanted |= {*ANSWER_FIELDS, LABEL_FIELD}
    try:
        with ParquetFile(path) as file:
            columns = [name for name in file.schema_arrow.names if plain_name(name) in wanted]  # others may be images
            batches = file.iter_batches(BATCH_ROWS, columns=columns or None)
            rows = (row for batch in batches for row in batch.to_pylist())
            yield from ((f"row {number}", row) for number, row in enumerate(rows, 1))
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} as Parquet: {cause_of(error)}.") from error
