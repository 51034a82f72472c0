"""The sending end of the wire."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import grpc

from latentwatch.observation import LateAnswer, Sample
from latentwatch.v1 import monitor_pb2 as pb
from latentwatch.v1 import monitor_pb2_grpc
from latentwatch.wire import MAX_BATCH, WIRE_VERSION, codec

BATCH_BYTES = 2 * 2**20
_OPTIONS = (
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


class MonitorClient:
    def __init__(self, target: str, credentials: Credentials | None = None) -> None:
        credentials = credentials or Credentials()
        files = [path.read_bytes() if path else None for path in (credentials.ca, credentials.key, credentials.cert)]
        if any(files):
            self.channel = grpc.secure_channel(target, grpc.ssl_channel_credentials(*files), _OPTIONS)
        else:
            self.channel = grpc.insecure_channel(target, _OPTIONS)
        self.stub = monitor_pb2_grpc.MonitorServiceStub(self.channel)
        self.metadata = (("authorization", f"Bearer {credentials.token}"),) if credentials.token else ()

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
        return self.stub.Observe(request, timeout=timeout, metadata=self.metadata)

    def close(self) -> None:
        self.channel.close()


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
