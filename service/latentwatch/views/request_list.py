"""Gives the requests that are kept of an incident as JSON and as CSV."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

from latentwatch.incidents.requests import KeptRequests
from latentwatch.util.text import plain

COLUMNS = ("id", "time", "caller", "pod", "score")
_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])""")  # some spreadsheets split cells at ;


def link_to(request_id: str, template: str) -> str:
    return template.replace("{id}", quote(request_id, safe="")) if request_id else ""


def as_json(incident_id: str, kept: KeptRequests, template: str) -> dict[str, Any]:
    rows = [dict(zip(COLUMNS, one, strict=False)) for one in kept.requests]
    if template:
        rows = [row | {"url": link_to(str(row["id"]), template)} for row in rows]
    return {"incident": incident_id, "total": kept.total, "requests": rows}


def as_csv(rows: Iterable[Mapping[str, Any]]) -> str:
    """Takes the rows of the JSON. Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(COLUMNS)
    for row in rows:
        time = datetime.fromtimestamp(row["time"], UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        request_id, caller, pod = (_FORMULA.sub(r"\1'", plain(row[name])) for name in ("id", "caller", "pod"))
        writer.writerow((request_id, time, caller, pod, row["score"]))
    return text.getvalue()
