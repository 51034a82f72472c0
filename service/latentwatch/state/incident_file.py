"""Reads and writes a stream's open incidents, and the last few that ended, with the patterns that recognise them."""

from __future__ import annotations

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import structlog
from pydantic import TypeAdapter

from latentwatch.apps.app import WHOLE_STREAM
from latentwatch.baseline.arrays import pack, unpack
from latentwatch.baseline.baseline import Baseline
from latentwatch.baseline.checks import check_pattern
from latentwatch.baseline.decisions import Pattern
from latentwatch.errors import InputError
from latentwatch.incidents.incident import EndReason, Incident, Milestone
from latentwatch.incidents.tracker import Entry, Ledger
from latentwatch.monitor.readings import FindingReading
from latentwatch.observation import Layout, Stream
from latentwatch.state.disk import read_json
from latentwatch.util.tensor_file import TensorFormat

log = structlog.get_logger()

FINDINGS_NAME = "findings.json"
_FORM = TensorFormat("incidents", (1,), max_bytes=2**29, max_header_bytes=2**24)


@dataclass
class _Findings:
    """`findings.json`, which state format 1 has in this file's place."""

    version: Literal[1]
    findings: list[FindingReading]


_ENTRIES, _FINDINGS = TypeAdapter(list[Entry]), TypeAdapter(_Findings)


def pack_entries(entries: list[Entry]) -> bytes:
    return pack(_FORM, _ENTRIES, entries)


def load_entries(path: Path, stream: Stream | None) -> list[Entry]:
    """Loads what is there. A damaged file is logged and passed over: what is still going on will be found again."""
    if not os.path.lexists(path):
        saved = read_json(path.with_name(FINDINGS_NAME), _FINDINGS)
        return [_from_finding(finding, stream) for finding in saved.findings] if saved and stream else []
    try:
        _, text, tensors = unpack(_FORM, _FORM.read_bytes(path), str(path))
        with _FORM.decoding(path):
            return _ENTRIES.validate_json(text, context=tensors)
    except InputError as error:
        log.warning("state_not_restored", path=str(path), cause=str(error))
        return []


def drop_unusable(ledger: Ledger, layout: Layout, baseline: Baseline | None) -> None:
    """Ends each incident whose pattern no detector could use, as when it was stored under another layout."""
    for entry in (*ledger.open, *ledger.ended):
        try:
            check_pattern(entry.pattern, layout, baseline)
        except (ValueError, LookupError) as error:
            log.warning("pattern_dropped", incident=entry.incident.id, cause=str(error))
            entry.pattern = Pattern()
            if entry.is_open:
                ledger.end(entry, EndReason.BASELINE_REPLACED)


def _from_finding(finding: FindingReading, stream: Stream) -> Entry:
    """Makes an incident of a finding. It has no pattern, and takes that of the next cluster to be found."""
    identity = hashlib.sha256(ascii((stream, finding.kind, finding.since)).encode()).hexdigest()[:8]
    level, explanation, history = finding.level, finding.explanation, (Milestone(finding.since, finding.level),)
    where = (identity, stream, finding.kind, WHOLE_STREAM, "")
    return Entry(Incident(*where, level, finding.since, explanation, level, explanation.share, history), Pattern())
