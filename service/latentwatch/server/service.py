"""The gRPC methods."""

from __future__ import annotations

import math
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cache, partial

import grpc

from latentwatch.errors import InputError
from latentwatch.monitor import Monitor
from latentwatch.monitor.readings import TapReport
from latentwatch.observation import MAX_TEXT, InvalidObservation, LateAnswer, Observation, Sample, Source, Stream
from latentwatch.server.access import Access
from latentwatch.server.examples import ExampleInbox
from latentwatch.server.ingest import Ingest
from latentwatch.server.scorer import Scorer
from latentwatch.server.signature_files import SignatureFiles
from latentwatch.v1 import monitor_pb2 as pb
from latentwatch.v1 import monitor_pb2_grpc
from latentwatch.wire import MAX_BATCH, WIRE_VERSION, codec
from latentwatch.wire.canary_ids import EXAMPLE, CanaryIds

OVERLOADED = "The monitor is overloaded."
_SERVER = re.compile(r"http://[][\w.:-]{1,255}:[0-9]{1,5}", re.ASCII)
MAX_DROP_CAUSES = 16
MAX_WORD = 32  # characters in a mode, a reason or a cause


class MonitorService(monitor_pb2_grpc.MonitorServiceServicer):
    def __init__(
        self,
        ingest: Ingest,
        scorer: Scorer,
        canary_ids: CanaryIds,
        examples: ExampleInbox,
        signatures: SignatureFiles,
        access: Access,
        on_relearn: Callable[[], None],
    ) -> None:
        self._ingest = ingest
        self._scorer = scorer
        self._canary_ids = canary_ids
        self._canary_lock = threading.Lock()
        self._examples = examples
        self._signatures = signatures
        self._access = access
        self._on_relearn = on_relearn

    def Observe(self, request: pb.ObserveRequest, context: grpc.ServicerContext) -> pb.ObserveResponse:
        self._authenticate(context)
        count = len(request.observations)
        if request.wire_version != WIRE_VERSION:
            self._ingest.reject("wire_version", max(count, 1))
            message = f"Wire version {request.wire_version} is unknown; this monitor speaks {WIRE_VERSION}."
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, message)
        if (size := max(count, len(request.answers))) > MAX_BATCH:
            self._ingest.reject("size", size)
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"A batch may hold {MAX_BATCH} observations, not {size}.")
        report = _tap_report(request.tap) if request.tap.model else None
        if count and self._ingest.is_full:
            self._ingest.offer([], report)
            self._ingest.reject("overloaded", count)
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, OVERLOADED)
        observations: list[Sample] = []
        rejections = []
        refusal_of = cache(self._ingest.reading.refusal_of)
        for encoded in request.observations:
            try:
                observation = self._decode(encoded)
            except InvalidObservation as error:
                rejections.append(str(error))
                continue
            if observation.canary.startswith(EXAMPLE):
                self._examples.deliver(observation)
                continue
            observations.append(observation)
            if cause := refusal_of(observation.stream):  # it goes on all the same: there may be room by now
                rejections.append(f"The monitor has no room for {observation.stream} ({cause}).")
        if not self._scorer.offer([*observations, *self._late_answers(request)], report):
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, OVERLOADED)
        return pb.ObserveResponse(
            accepted=count - len(rejections),
            rejected=len(rejections),
            first_rejection=rejections[0] if rejections else "",
            canary_key=self._canary_ids.key,
            directions=self._directions_for(request.tap),
        )

    def Relearn(self, request: pb.RelearnRequest, context: grpc.ServicerContext) -> pb.RelearnResponse:
        with self._operating(context) as monitor:
            streams = monitor.relearn(request.model[:MAX_TEXT], request.adapter[:MAX_TEXT])
            left_out = [sentence for stream in streams for sentence in monitor.left_out(stream)]
        self._on_relearn()
        return pb.RelearnResponse(streams=map(codec.encode_stream, streams), left_out=left_out)

    def Rollback(self, request: pb.RollbackRequest, context: grpc.ServicerContext) -> pb.RollbackResponse:
        with self._operating(context) as monitor:
            streams = monitor.rollback(request.model[:MAX_TEXT], request.adapter[:MAX_TEXT])
        return pb.RollbackResponse(streams=map(codec.encode_stream, streams))

    def Decide(self, request: pb.DecideRequest, context: grpc.ServicerContext) -> pb.DecideResponse:
        with self._operating(context) as monitor:
            verdicts: dict[int, Callable[[str], str]] = {
                pb.VERDICT_ACCEPT: monitor.accept,
                pb.VERDICT_REJECT: partial(monitor.reject_incident, name=request.name[:MAX_TEXT]),
                pb.VERDICT_UNDO: monitor.undo,
            }
            if request.verdict not in verdicts:
                raise InputError("The verdict must be to accept, to reject or to undo.")
            return pb.DecideResponse(outcome=verdicts[request.verdict](request.incident[:MAX_TEXT]))

    def RenameApp(self, request: pb.RenameAppRequest, context: grpc.ServicerContext) -> pb.RenameAppResponse:
        with self._operating(context) as monitor:
            return pb.RenameAppResponse(outcome=monitor.rename(request.app[:MAX_TEXT], request.name[:MAX_TEXT]))

    def CollectExample(
        self, request: pb.CollectExampleRequest, context: grpc.ServicerContext
    ) -> pb.CollectExampleResponse:
        self._authorise(context, "collecting states")
        observation = self._examples.collect(request.name)
        return pb.CollectExampleResponse(observation=codec.encode(observation) if observation else None)

    def ReadKeywords(self, request: pb.ReadKeywordsRequest, context: grpc.ServicerContext) -> pb.ReadKeywordsResponse:
        with self._operating(context, "reading keywords") as monitor:
            found, why_none = monitor.keywords(request.incident[:MAX_TEXT])
        return pb.ReadKeywordsResponse(keywords=[pb.Keyword(**asdict(one)) for one in found], why_none=why_none)

    @contextmanager
    def _operating(self, context: grpc.ServicerContext, what: str = "changing a baseline") -> Iterator[Monitor]:
        """Gives the monitor to a caller who may change it, and makes its refusals the call's."""
        self._authorise(context, what)
        if self._ingest.is_stuck:  # waiting for it would use up the threads that heartbeats need
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, "The monitor is stuck; `latentwatch status` says more.")
        try:
            with self._ingest.monitor() as monitor:
                yield monitor
        except InputError as error:
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))

    def _directions_for(self, tap: pb.TapReport) -> pb.Directions | None:
        """Gives nothing to a tap that has the right ones, or that cannot score tokens."""
        try:
            wanted = self._signatures.directions(Stream(tap.model, tap.revision), codec.decode_layout(tap.layout))
        except InvalidObservation:
            return None
        return None if tap.directions == (wanted.id if wanted else "") else codec.encode_directions(wanted)

    def _decode(self, encoded: pb.Observation) -> Observation:
        """Decodes and validates an observation, which nothing after this does again. What is invalid is counted."""
        try:
            observation = self._verify_canary(codec.decode(encoded))
        except InvalidObservation as error:
            self._ingest.reject(error.reason)
            raise
        try:
            observation.validate()
        except InvalidObservation as error:
            self._ingest.reject_invalid(observation, error)
            raise
        return observation

    def _late_answers(self, request: pb.ObserveRequest) -> Iterator[LateAnswer]:
        for late in map(codec.decode_late, request.answers):
            try:
                late.validate()
            except InvalidObservation as error:
                self._ingest.reject(error.reason)
            else:
                yield late

    def _authorise(self, context: grpc.ServicerContext, what: str) -> None:
        if not self._access.may_operate_over_grpc(sent := _authorization(context)):
            codes = grpc.StatusCode
            message = (
                f"{what.capitalize()} needs the operator's token. Set LATENTWATCH_OPERATOR_TOKEN to the text of the "
                "monitor's file operator-token, or run the command where the monitor runs."
            )
            context.abort(codes.PERMISSION_DENIED if self._access.may_send(sent) else codes.UNAUTHENTICATED, message)

    def _authenticate(self, context: grpc.ServicerContext) -> None:
        if not self._access.may_send(_authorization(context)):
            self._ingest.reject("unauthenticated")
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "The token is missing or wrong.")
        if self._access.is_stranger(context.peer()):
            self._ingest.reject("unauthenticated")
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "Another user's tap needs LATENTWATCH_TOKEN on both sides.")

    def _verify_canary(self, observation: Observation) -> Observation:
        """Each tap accepts an id once. Only here is a replay to another pod seen, and it counts as traffic."""
        if not observation.canary:
            return observation
        with self._canary_lock:
            canary = self._canary_ids.redeem(observation.request_id[:MAX_TEXT], time.time())
        return replace(observation, canary=canary, words=())


def _authorization(context: grpc.ServicerContext) -> str:
    return str(dict(context.invocation_metadata()).get("authorization", ""))


def _tap_report(message: pb.TapReport) -> TapReport:
    """All of this becomes metric labels and values, so it is cut to size."""
    return TapReport(
        source=Source(message.source.pod[:MAX_TEXT], message.source.engine[:MAX_WORD]),
        model=message.model[:MAX_TEXT],
        mode=message.mode[:MAX_WORD],
        reason=message.reason[:MAX_WORD],
        requests=message.requests,
        sampled=message.sampled,
        dropped={cause[:MAX_WORD]: message.dropped[cause] for cause in sorted(message.dropped)[:MAX_DROP_CAUSES]},
        faults=message.faults,
        may_scan=message.HasField("layout"),
        server=message.server if _SERVER.fullmatch(message.server) else "",
        own_port=message.own_port * (message.own_port < 2**16),
        step_seconds=message.step_seconds if math.isfinite(message.step_seconds) else 0.0,
        sender_seconds=message.sender_seconds if math.isfinite(message.sender_seconds) else 0.0,
        held_back=message.held_back if 0 <= message.held_back <= 1 else 0.0,
    )
