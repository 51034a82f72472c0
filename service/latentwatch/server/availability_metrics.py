"""The series that a monitor has whether it leads or stands by."""

from __future__ import annotations

from collections.abc import Iterator

from prometheus_client import Metric
from prometheus_client.registry import Collector

from latentwatch import __version__
from latentwatch.server import metrics
from latentwatch.server.metrics import PREFIX, Definition
from latentwatch.server.status import ServerStatus

METRICS = {
    "leader": Definition("gauge", (), "1 while this monitor watches, and 0 while it stands by."),
    "lease_failed": Definition("gauge", (), "1 while a monitor with `--standby` cannot use the lease, or lead."),
    "credentials_failed": Definition(
        "gauge", ("file",), "1 while a file of a token, a key or TLS is unusable, and the old one serves."
    ),
}


class AvailabilityCollector(Collector):
    def __init__(self, status: ServerStatus, leading: bool) -> None:
        self._status = status
        self._leading = leading

    def collect(self) -> Iterator[Metric]:
        status = self._status
        yield _gauge("leader", {(): self._leading})
        yield _gauge("lease_failed", {(): bool(status.lease_error)})
        yield _gauge("credentials_failed", {(file,): bool(error) for file, error in status.credential_errors.items()})
        if not self._leading:  # a leader has these among its other series
            yield _gauge("page_info", {(status.external_url,): 1})
            yield _gauge("build_info", {(__version__,): 1})


def _gauge(name: str, values: dict[tuple[str, ...], float]) -> Metric:
    definition = METRICS.get(name) or metrics.METRICS[name]
    family = Metric(PREFIX + name, definition.help, definition.type)
    for labels, value in values.items():
        family.add_sample(PREFIX + name, dict(zip(definition.labels, labels, strict=True)), value)
    return family
