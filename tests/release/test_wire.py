"""Fleets upgrade gradually, so release 0.1.0's taps and monitors must work with today's, over real gRPC."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace

import grpc
import numpy as np
from google.protobuf import descriptor_pool, message_factory

from latentwatch.observation.trace import Attention, Measurement, Trace
from latentwatch.v1 import monitor_pb2 as pb
from latentwatch.wire.client import MonitorClient
from latentwatch.wire.recording import read_recording
from latentwatch_kernels.attention import Rule
from tests.release.scenarios import PINS, recorded
from tests.support.sidecar import serving

SERVICE = "latentwatch.v1.MonitorService"
SCHEMA = descriptor_pool.DescriptorPool().AddSerializedFile((PINS / "monitor.descriptor").read_bytes())
OLD = {name: message_factory.GetMessageClass(kind) for name, kind in SCHEMA.message_types_by_name.items()}
REPORT = {"model": "model", "mode": "full", "source": {"pod": "old"}, "requests": 9, "dropped": {"timeout": 2}}


def old_messages(count):
    """As the release encoded them: the payloads of a recording's frames."""
    data, start = (PINS / "everyday.lwr").read_bytes(), 12
    for _ in range(count):
        end = start + 8 + int.from_bytes(data[start : start + 4], "little")
        yield OLD["Observation"].FromString(data[start + 8 : end])
        start = end


def old_values(tensor):
    """As the release decodes a tensor. It knows float32 (1) and bfloat16 (2)."""
    bits = np.frombuffer(tensor.data, {1: "<u4", 2: "<u2"}[tensor.dtype]).astype(np.uint32)
    return (bits << 16 if tensor.dtype == 2 else bits).view(np.float32).reshape(tuple(tensor.shape))


def old_call(target, method, **fields):
    request, response = OLD[f"{method}Request"], OLD[f"{method}Response"]
    with grpc.insecure_channel(target) as channel:
        call = channel.unary_unary(f"/{SERVICE}/{method}", request.SerializeToString, response.FromString)
        return call(request(**fields), timeout=30)


@contextmanager
def old_monitor(folder):
    """Yields today's client, and the requests that a server with the released schema got from it."""
    received = []

    def observe(request, _):
        received.append(request)
        return OLD["ObserveResponse"](accepted=len(request.observations), canary_key=b"key")

    codecs = OLD["ObserveRequest"].FromString, OLD["ObserveResponse"].SerializeToString
    methods = {"Observe": grpc.unary_unary_rpc_method_handler(observe, *codecs)}
    server = grpc.server(ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler(SERVICE, methods)])
    server.add_insecure_port(f"unix://{folder}/old")
    server.start()
    try:
        with closing(MonitorClient(f"unix://{folder}/old")) as client:
            yield client, received
    finally:
        server.stop(None).wait()


def test_an_old_tap_feeds_todays_monitor(short_dir):
    sent = list(old_messages(40))
    with serving(short_dir, record=short_dir / "live.lwr") as sidecar:
        reply = old_call(sidecar.target, "Observe", wire_version=1, observations=sent, tap=REPORT)
        assert (reply.accepted, reply.rejected, reply.first_rejection) == (40, 0, "") and reply.canary_key
        sidecar.send([])
        assert sidecar.total("requests_total", model_name=sent[0].stream.model) == 40
        assert sidecar.total("tap_dropped_total", source_pod="old", cause="timeout") == 2
        assert list(old_call(sidecar.target, "Relearn", model=sent[0].stream.model).streams) == [sent[0].stream]
    for message, seen in zip(sent, read_recording(short_dir / "live.lwr"), strict=True):
        assert (seen.request_id, seen.prompt_tokens) == (message.request_id, message.prompt_tokens)
        assert np.array_equal(seen.states, old_values(message.states))
        assert np.array_equal(seen.entropies, old_values(message.entropies))


def test_todays_tap_sends_an_old_monitor_what_an_old_tap_would(short_dir):
    with old_monitor(short_dir) as (client, received):
        reply = client.observe(recorded("everyday")[:40], pb.TapReport(**REPORT), timeout=30)
    assert (reply.accepted, reply.canary_key) == (40, b"key")
    received[0].DiscardUnknownFields()
    assert received == [OLD["ObserveRequest"](wire_version=1, observations=old_messages(40), tap=REPORT)]


def test_an_old_monitor_reads_the_optional_fields_and_float32_states(short_dir):
    first = recorded("everyday")[0]
    values = np.random.default_rng(0).normal(size=(first.generated_tokens, 2, 96)).astype(np.float32)
    attention = Attention(15, values, values[:, :1], Rule(0.5, 4, 30.0))
    plain = {"temperature": 0.5, "grammar": True, "conversation": 2**63, "canary": "fact", "modality": "image"}
    seen = replace(
        first,
        stream=replace(first.stream, adapter="sql", role="decode"),
        states=values[: len(first.states)],
        trace=Trace(first.layout.layers, values, tuple(range(len(values))), (attention,)),
        measurements=(Measurement("phi", "part", {"phi_kl": 1.5}),),
        **plain,
    )
    with old_monitor(short_dir) as (client, received):
        client.observe([seen], timeout=30)
    (message,) = received[0].observations
    (part,), (measurement,) = message.trace.attention, message.measurements
    assert {name: getattr(message, name) for name in plain} == plain
    assert (message.stream.adapter, message.stream.role) == ("sql", "decode")
    assert (part.layer, part.scale, part.window, part.softcap) == (15, 0.5, 4, 30.0)
    assert (measurement.signal, measurement.part, dict(measurement.values)) == ("phi", "part", {"phi_kl": 1.5})
    assert tuple(message.trace.tokens) == seen.trace.tokens
    for tensor, expected in (message.states, seen.states), (message.trace.states, values), (part.keys, attention.keys):
        assert np.array_equal(old_values(tensor), expected)
