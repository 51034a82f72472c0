"""The sending end of the wire."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import grpc

from latentwatch.errors import InputError
from latentwatch.net.credentials import READ_EVERY, tls_files, token_file
from latentwatch.observation import LateAnswer, Sample
from latentwatch.v1 import monitor_pb2 as pb
from latentwatch.v1 import monitor_pb2_grpc
from latentwatch.wire import MAX_BATCH, WIRE_VERSION, codec

BATCH_BYTES = 2 * 2**20
REDIAL_AFTER = 2  # timeouts in a row: a monitor whose Python hangs still answers pings
KEEPALIVE = (  # a peer that has died without a word is left after their sum
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 5000),
    ("grpc.http2.ping_timeout_ms", 5000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
)
_OPTIONS = (
    *KEEPALIVE,
    ("grpc.min_reconnect_backoff_ms", 2000),  # despite its name, the time that one attempt to connect may take
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 1000),  # gRPC's own default grows to two minutes
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    ("grpc.enable_http_proxy", 0),  # states must not follow an http_proxy that was set for model downloads
    ("grpc.enable_retries", 0),
    ("grpc.use_local_subchannel_pool", 1),
)


@dataclass(frozen=True)
class Credentials:
    token: str = field(default="", repr=False)
    ca: Path | None = None  # turns TLS on
    cert: Path | None = None
    key: Path | None = None
    token_file: Path | None = None  # wins over `token`


class MonitorClient:
    """Making one raises InputError if a file is unusable. Later on, `observe` follows the files as they change."""

    def __init__(self, target: str, credentials: Credentials | None = None) -> None:
        credentials = credentials or Credentials()
        self._target = target
        self._tls = tls_files(credentials.ca, credentials.key, credentials.cert)
        self._token_file = token_file(credentials.token_file)
        # The one in use, and the one before it. The monitor's file may change before this one or after it.
        self._tokens = [token for token in dict.fromkeys((self._token_file.value, credentials.token)) if token]
        if error := self._tls.error or ("" if self._tokens else self._token_file.error):
            raise InputError(error)
        self._read_at, self._timeouts = time.monotonic(), 0
        self._dial()

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        return tuple(("authorization", f"Bearer {token}") for token in self._tokens[:1])

    @property
    def file_error(self) -> str:
        """Why a file's earlier content is still in use."""
        return self._tls.error or self._token_file.error

    def observe(
        self, batch: Iterable[Sample], report: pb.TapReport | None = None, timeout: float = 2.0
    ) -> pb.ObserveResponse:
        """Send one batch, or raise grpc.RpcError within `timeout` seconds."""
        request = pb.ObserveRequest(wire_version=WIRE_VERSION, tap=report)
        for sample in batch:
            if isinstance(sample, LateAnswer):
                request.answers.append(codec.encode_late(sample))
            else:
                request.observations.append(codec.encode(sample))
        self._read_files()
        try:
            return self._call(request, timeout)
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.UNAUTHENTICATED or len(self._tokens) < 2:
                raise
        self._tokens.reverse()
        return self._call(request, timeout)

    def close(self) -> None:
        self.channel.close()

    def _call(self, request: pb.ObserveRequest, timeout: float) -> pb.ObserveResponse:
        """Keeps a connection for as long as it works, since the monitor's certificate may be renewed after the CA."""
        timeouts, self._timeouts = self._timeouts, 0
        try:
            return self.stub.Observe(request, timeout=timeout, metadata=self.metadata)
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                self._timeouts = timeouts + 1
            renewed = error.code() == grpc.StatusCode.UNAVAILABLE and self._dialled_with is not self._tls.value
            if renewed or self._timeouts >= REDIAL_AFTER:
                self.channel.close()
                self._dial()
            raise

    def _dial(self) -> None:
        self._dialled_with = tls = self._tls.value
        if tls:
            self.channel = grpc.secure_channel(self._target, grpc.ssl_channel_credentials(*tls), _OPTIONS)
        else:
            self.channel = grpc.insecure_channel(self._target, _OPTIONS)
        self.stub = monitor_pb2_grpc.MonitorServiceStub(self.channel)

    def _read_files(self) -> None:
        if time.monotonic() - self._read_at >= READ_EVERY:
            self._read_at = time.monotonic()
            self._tls.refresh()
            if self._token_file.refresh() and (token := self._token_file.value):
                self._tokens = list(dict.fromkeys((token, *self._tokens)))[:2]


def batches(observations: Iterable[Sample]) -> Iterator[list[Sample]]:
    """Runs of observations and late answers that each fit one message."""
    batch: list[Sample] = []
    size = 0
    for observation in observations:
        batch.append(observation)
        size += observation.size
        if size >= BATCH_BYTES or len(batch) == MAX_BATCH:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
