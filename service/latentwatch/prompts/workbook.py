"""Records from a sheet of an .xlsx workbook."""

from __future__ import annotations

import shlex
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from latentwatch.errors import InputError, cause_of
from latentwatch.prompts.records import Records
from latentwatch.prompts.tables import HEADER_SEARCH, find_header, named_rows, no_header

MAX_UNPACKED = 2**30  # bytes; a workbook's texts are held whole
MAX_ROWS = 2**20  # as in Excel


def workbook_records(path: Path, field: str | None, sheet: str | None) -> Records:
    import openpyxl

    with _reading(path), zipfile.ZipFile(path) as archive:
        if "[Content_Types].xml" not in archive.namelist():
            raise InputError(f"{path} is a zip archive and no .xlsx workbook; unpack it, or save it as .xlsx or CSV.")
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED:
            raise InputError(f"{path} unpacks to more than the limit of {MAX_UNPACKED} bytes; save it as CSV.")
    with path.open("rb") as file:
        with _reading(path):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        with closing(book):
            chosen, skipped = _choose(path, book.worksheets, field, sheet)
            rows = ((f"sheet {chosen.title!r}, row {n}", row) for n, row in enumerate(_rows(path, chosen), 1))
            yield from named_rows(path, islice(rows, skipped, None))


def _choose(path: Path, sheets: list[Any], field: str | None, name: str | None) -> tuple[Any, int]:
    """Returns the one sheet that has prompts, and the rows above its header."""
    wanted = [one for one in sheets if (one.title == name if name else one.sheet_state == "visible")]
    if not wanted:
        raise InputError(f"{path} has no such sheet; give --sheet one of {[one.title for one in sheets]}.")
    heads = [list(islice(_rows(path, one), HEADER_SEARCH)) for one in wanted]
    found = [(one, header.row) for one, head in zip(wanted, heads, strict=True) if (header := find_header(head, field))]
    if not found:
        raise no_header(path, [row for head in heads for row in head], field)
    if len(found) > 1:
        options = " or ".join(f"--sheet {shlex.quote(one.title)}" for one, _ in found[:10])
        raise InputError(f"{path} has prompts on {len(found)} sheets; choose with {options}.")
    return found[0]


def _rows(path: Path, sheet: Any) -> Iterator[list[str]]:
    """Yields the cells as text, as CSV would have them."""
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # which some writers get wrong
    rows = sheet.iter_rows(values_only=True)
    for _ in range(MAX_ROWS + 1):
        with _reading(path):
            if (row := next(rows, None)) is None:
                return
        yield ["" if cell is None else unescape(str(cell)) for cell in row]
    raise InputError(f"{path} has more than the limit of {MAX_ROWS} rows.")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions that openpyxl does not know
            yield
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever a damaged part causes
        raise InputError(f"Cannot read {path} as a workbook: {cause_of(error)}.") from error
