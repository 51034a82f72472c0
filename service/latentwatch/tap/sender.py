"""Sends what the background thread has assembled, or a heartbeat, to the monitor."""

from __future__ import annotations

import sys
import time

import grpc

from latentwatch.errors import InputError
from latentwatch.net.address import parse_address
from latentwatch.observation import Observation, Sample, Source, Stream
from latentwatch.observation.marks import PromptMarker
from latentwatch.tap import logger
from latentwatch.tap.assembly import Assembler
from latentwatch.tap.background import Background, completed, flush_seconds
from latentwatch.tap.engine.front import find_front
from latentwatch.tap.health import Health
from latentwatch.tap.settings import TapSettings
from latentwatch.tap.tap import Tap
from latentwatch.tap.words import WordReader
from latentwatch.v1 import monitor_pb2 as pb
from latentwatch.wire import codec
from latentwatch.wire.canary_ids import CanaryIds
from latentwatch.wire.client import Credentials, MonitorClient, batches

HEARTBEAT_SECONDS = 1.0
HURRY_SECONDS = 3.0  # after a canary: a build of signatures waits for its examples' states before it sends more
_CAUSES = {
    grpc.StatusCode.UNAVAILABLE: "unreachable",
    grpc.StatusCode.DEADLINE_EXCEEDED: "timeout",
    grpc.StatusCode.RESOURCE_EXHAUSTED: "overloaded",
    grpc.StatusCode.UNAUTHENTICATED: "unauthenticated",
}


class Sender:
    """Without a tap, it still tells the monitor why there is none."""

    def __init__(
        self,
        settings: TapSettings,
        health: Health,
        stream: Stream,
        source: Source,
        tap: Tap | None,
        marker: PromptMarker | None = None,
        reader: WordReader | None = None,
    ) -> None:
        self._target = str(parse_address(settings.target))
        token = settings.token.get_secret_value()
        files = (settings.target_ca, settings.target_cert, settings.target_key, settings.token_file)
        self._credentials = Credentials(token, *files)
        self._client: MonitorClient | None = None  # until its files are there
        self._health = health
        self._stream = stream
        self._source = source
        self._front = find_front(sys.argv, source.engine)
        self._tap = tap
        naming = settings.name_caller
        self._assembler = Assembler(stream, source, tap.layout, health, marker, reader, naming) if tap else None
        self._trouble = ""
        self._hurry_until = 0.0
        self._last_sent = -HEARTBEAT_SECONDS
        self._background = Background(health, flush_seconds(settings.sample_rate), self._flush, self._hang_up)

    def close(self) -> None:
        self._background.close()

    def _hang_up(self) -> None:
        if self._client:
            self._client.close()

    def _flush(self) -> bool:
        cause, tap, assembler = "", self._tap, self._assembler
        if tap:
            tap.time_budget.update(self._health.step_seconds, time.monotonic())
        for batch in batches(completed(tap.handoff, assembler, self._health) if tap and assembler else ()):
            # After one failure the backlog is dropped, rather than each batch waiting out its own deadline.
            cause = cause or self._send(batch)
            if cause:
                self._lose(batch, cause)
            elif any(isinstance(sample, Observation) and sample.canary for sample in batch):
                self._hurry_until = time.monotonic() + HURRY_SECONDS
        if time.monotonic() - self._last_sent >= HEARTBEAT_SECONDS:
            self._send([])
        return time.monotonic() < self._hurry_until

    def _lose(self, batch: list[Sample], cause: str) -> None:
        observations = sum(isinstance(sample, Observation) for sample in batch)
        self._health.drop(cause, observations)
        self._health.drop("answer_lost", len(batch) - observations)

    def _send(self, batch: list[Sample]) -> str:
        """The cause, if the batch was lost."""
        self._last_sent = time.monotonic()
        try:
            client = self._client = self._client or MonitorClient(self._target, self._credentials)
            response = client.observe(batch, self._report(client.file_error))
        except InputError as error:
            self._note(f"{error} Samples are dropped until that is mended.")
            return "credentials"
        except grpc.RpcError as error:
            cause = _CAUSES.get(error.code(), "refused")
            self._note(f"cannot deliver to {self._target} ({cause}); samples are dropped until it answers.")
            return cause
        except Exception as error:
            self._health.fault("the sender", error)
            return "fault"
        self._note(client.file_error and f"{client.file_error} Its earlier content stays in use.")
        if response.rejected:
            self._health.drop("rejected", response.rejected)
        tap = self._tap
        if tap and response.canary_key and not (tap.canary_ids and tap.canary_ids.key == response.canary_key):
            tap.canary_ids = CanaryIds(response.canary_key)
        if tap and tap.scanner.is_able and response.HasField("directions"):
            given = codec.decode_directions(response.directions)
            tap.scanner.offered = (
                given if given and given.fits(len(tap.layout.layers), tap.layout.hidden_size) else None
            )
        return ""

    def _report(self, file_error: str) -> pb.TapReport:
        health = self._health
        mode, reason = health.mode
        tap = self._tap if self._tap and self._tap.scanner.is_able else None
        if file_error and mode == "full":
            mode, reason = "degraded", "credentials"
        return pb.TapReport(
            source=pb.Source(pod=self._source.pod, engine=self._source.engine),
            model=self._stream.model,
            mode=mode,
            reason=reason,
            requests=health.requests,
            sampled=health.sampled,
            dropped=health.dropped,
            server=self._front.url,
            own_port=self._front.own_port,
            faults=health.faults,
            step_seconds=health.step_seconds,
            sender_seconds=time.thread_time(),
            held_back=1 - self._tap.time_budget.allowance if self._tap else 0.0,
            revision=self._stream.revision,
            layout=codec.encode_layout(tap.layout) if tap else None,
            directions=tap.scanner.offered.id if tap and tap.scanner.offered else "",
        )

    def _note(self, trouble: str) -> None:
        """One log line for each change."""
        if trouble != self._trouble:
            self._trouble = trouble
            logger.warning("latentwatch: %s", trouble or f"{self._target} answers again.")
