"""Adds to the table of coverage what only the server knows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from latentwatch.drift.coverage import Cover
from latentwatch.monitor.coverage import THE_MONITOR, Cell, coverage
from latentwatch.monitor.readings import Reading
from latentwatch.server.status import ServerStatus
from latentwatch.util.formats import duration


def server_coverage(reading: Reading, status: ServerStatus) -> list[Cell]:
    own = (Cell.of(THE_MONITOR, cover) for cover in _troubles(reading, status) if cover.detail)
    return [*(_explained(cell, status) for cell in coverage(reading)), *own]


def _troubles(reading: Reading, status: ServerStatus) -> Iterator[Cover]:
    yield Cover(status.lease_error, "lease")
    yield Cover(status.certificate_warning, "certificate_expiring")
    yield from (Cover(error, "credentials") for error in status.credential_errors.values())
    yield Cover(status.webhook_error, "webhook")
    yield Cover(status.baseline_error, "baseline_reload")
    yield Cover(status.canary_error * bool(reading.taps), "canaries_failing", detector="model")
    yield Cover(status.canary_pause, "canaries_paused", detector="model")
    for error in (status.signature_file_error, status.signature_build_error):
        yield Cover(error, "signatures_failing", detector="attack")


def _explained(cell: Cell, status: ServerStatus) -> Cell:
    if cell.cause in ("canaries_awaited", "canaries_incomplete") and not status.knows_vllm:
        detail = "No canaries are sent, so other weights, another template or a broken engine would go unseen."
        return Cell.of(cell.stream, Cover(detail, "no_canaries", detector=cell.detector))
    if cell.cause in ("signatures", "signatures_stale"):
        if (build := status.signature_build) and build.model == cell.stream.model:
            left = f", with about {duration(build.seconds_left)} to go" if build.seconds_left else ""
            detail = f"{cell.detail} They are being built: {build.done} of {build.examples}{left}."
            return replace(cell, detail=detail, remedy="Wait.", passes=True)
        if status.signature_builder:
            return replace(cell, detail=f"{cell.detail} The monitor on {status.signature_builder} is building them.")
    return cell
