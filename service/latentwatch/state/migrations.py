"""Reads what earlier versions of the state folder hold, in today's shapes.

Version 1 has `findings.json` for the incidents and `repetition.json` for the learning notes. Up to version 2, decisions
are in the baselines' files alone, with `amended.safetensors` for a baseline that is not the stream's own.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter

from latentwatch.apps.app import WHOLE_STREAM
from latentwatch.baseline.arrays import Tensors
from latentwatch.baseline.baseline import Baseline
from latentwatch.baseline.canaries import ServingPath
from latentwatch.baseline.decisions import Decision, Decisions
from latentwatch.baseline.migrations import typed_pattern, version_in
from latentwatch.baseline.patterns import Topic
from latentwatch.baseline.reference import Repetition
from latentwatch.errors import InputError
from latentwatch.incidents.escalation import FULL, GRACE, Progress
from latentwatch.incidents.history import Action
from latentwatch.incidents.incident import Explanation, Incident, Kind, Milestone
from latentwatch.incidents.tracked import Tracked
from latentwatch.observation import Stream
from latentwatch.state.documents import read_json

FINDINGS, REPETITION, AMENDED, RELEARNING = "findings.json", "repetition.json", "amended.safetensors", "relearning"


@dataclass
class _Finding:
    kind: Kind
    level: Literal["notice", "alert"]
    since: float
    explanation: Explanation


@dataclass
class _Findings:
    version: Literal[1]
    findings: list[_Finding]


def read_findings(stream: Stream, path: Path) -> list[Tracked]:
    """Makes an incident of each finding. It has no pattern, and takes that of the next cluster to be found."""
    incidents = []
    for found in read_json(TypeAdapter(_Findings), path).findings:
        kind, level, explanation = found.kind, found.level, found.explanation
        identity = hashlib.sha256(ascii((stream, kind, found.since)).encode()).hexdigest()[:8]
        peak = (level, explanation.share, (Milestone(found.since, level),))
        incident = Incident(identity, stream, kind, WHOLE_STREAM, "", level, found.since, explanation, *peak)
        pattern = Topic() if kind == Kind.TRAFFIC else None
        incidents.append(Tracked(incident, _key(kind, identity, ""), pattern, Progress(_persistence(level))))
    return incidents


def read_repetition(path: Path) -> Repetition:
    return read_json(TypeAdapter(Repetition), path)


def old_baseline_watches(marker: Path) -> bool:
    try:
        content = marker.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {marker}: {error.strerror}.") from error
    if content not in (b"", b"watch"):
        raise InputError(f"{marker} is corrupt.")
    return bool(content)


def incidents_from_format_1(text: str, tensors: Tensors) -> str:
    return json.dumps([_tracked(entry, tensors) for entry in json.loads(text)])


def versions_in(text: str, tensors: Tensors) -> str:
    """Gives a supplement with the new apps and the edits in format 1 of the incidents."""
    found = (version_in(entry["incident"]["kind"], entry["pattern"], tensors) for entry in json.loads(text))
    return json.dumps({"versions": [version for versions in found for version in versions]})


def gather_decisions(copies: Iterable[tuple[str, Baseline]], actions: Iterable[Action]) -> tuple[Decision, ...]:
    """Joins the baselines' copies, each with the revision that used it. What was undone may linger in some."""
    entries = [
        replace(decision, revision=revision) if revision and decision.revision else decision
        for revision, baseline in copies
        for decision in baseline.decisions
    ]
    known = {decision.incident: decision for decision in entries if decision.incident}
    undone = [action for action in actions if action.what == "undo" and action.incident in known]
    entries += [replace(known[one.incident], action="undo", time=one.time, pattern=None) for one in undone]
    return Decisions(sorted(entries, key=lambda decision: (decision.time, decision.action != "undo"))).entries


def _tracked(entry: dict[str, Any], tensors: Tensors) -> dict[str, Any]:
    incident, old = entry["incident"], entry["pattern"]
    return {
        "incident": incident,
        "key": _key(
            incident["kind"], incident["id"], old.get("signature") or entry.get("subject", ""), incident["label"]
        ),
        "pattern": typed_pattern(incident["kind"], old, tensors),
        "progress": {"persistence": _persistence(incident["level"])},
        "own_label": entry.get("own_label", ""),
        "has_own_cause": entry.get("outlasted_cause", False),
    }


def _key(kind: str, identity: str, subject: str, label: str = "") -> str:
    if kind in (Kind.TRAFFIC, Kind.PROMPT):
        return identity
    if kind == Kind.MODEL:
        return subject if subject in list(ServingPath) else ServingPath.EITHER
    return subject or label * (kind == Kind.ANSWERS)


def _persistence(level: str) -> int:
    """An alert has time for its evidence to be gathered again, since none of that was stored."""
    return 2 * FULL if level == "alert" else GRACE
