import time
from dataclasses import replace

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from latentwatch.baseline.file import save_baseline
from latentwatch.server import app
from latentwatch.v1 import monitor_pb2 as pb
from latentwatch.wire import MAX_BATCH, MAX_MESSAGE_BYTES, WIRE_VERSION, codec
from latentwatch.wire.canary_ids import CanaryIds
from tests.support.programs import wait_for
from tests.support.sidecar import serving
from tests.support.synthetic import baseline, canary_round, traffic

SERVICE = "latentwatch.v1.MonitorService"


@pytest.fixture
def sidecar(short_dir):
    with serving(short_dir, watching=True) as running:
        yield running


def refusal(call):
    with pytest.raises(grpc.RpcError) as caught:
        call()
    return caught.value.code().name


@pytest.mark.parametrize("listen", [{}, {"listen": "127.0.0.1:0"}], ids=["socket", "tcp"])
def test_observations_health_and_reflection(short_dir, listen):
    with serving(short_dir, **listen) as sidecar:
        assert sidecar.send(traffic(5)).accepted == 5 == sidecar.total("requests_total", model_name="model")
        health = health_pb2_grpc.HealthStub(sidecar.client.channel).Check(
            health_pb2.HealthCheckRequest(service=SERVICE)
        )
        assert health.status == health_pb2.HealthCheckResponse.SERVING
        assert SERVICE in ProtoReflectionDescriptorDatabase(sidecar.client.channel).get_services()


@pytest.mark.parametrize(
    ("reason", "field", "value"),
    [
        ("dtype", "dtype", 7),
        ("size", "data", b"short"),
        ("shape", "shape", [4, 192]),
        ("shape", "shape", [2, 4, 96]),
        ("size", "shape", [2**32 - 1] * 3),
        pytest.param("non_finite", "data", np.full((4, 2, 96), np.nan, "<f4").tobytes(), id="nan"),
    ],
)
def test_a_bad_observation_is_rejected_and_counted_and_its_batch_mates_are_kept(sidecar, reason, field, value):
    good, bad = map(codec.encode, traffic(2))
    bad.states.ClearField(field)
    bad.states.MergeFrom(pb.Tensor(**{field: value}))
    response = sidecar.client.stub.Observe(pb.ObserveRequest(wire_version=WIRE_VERSION, observations=[bad, good]))
    assert (response.accepted, response.rejected) == (1, 1) and response.first_rejection
    wait_for(lambda: sidecar.total("requests_total") == 1 == sidecar.total("rejected_total", reason=reason))
    assert sidecar.total("non_finite_total", model_name="model") == (reason == "non_finite")


def test_an_unknown_version_and_oversized_calls_are_refused(sidecar):
    call, one = sidecar.client.stub.Observe, codec.encode(traffic(1)[0])
    assert refusal(lambda: call(pb.ObserveRequest(wire_version=2, observations=[one]))) == "FAILED_PRECONDITION"
    many = pb.ObserveRequest(wire_version=WIRE_VERSION, observations=[one] * (MAX_BATCH + 1))
    assert refusal(lambda: call(many)) == "INVALID_ARGUMENT"
    one.states.data = bytes(MAX_MESSAGE_BYTES)
    assert (
        refusal(lambda: call(pb.ObserveRequest(wire_version=WIRE_VERSION, observations=[one]))) == "RESOURCE_EXHAUSTED"
    )
    sidecar.send([])
    assert sidecar.total("rejected_total", reason="wire_version") == 1
    assert sidecar.total("requests_total") == 0


def test_overload_sheds_and_counts_while_scrapes_go_on(short_dir):
    with serving(short_dir, ingest_mb=0.5) as sidecar:
        shed = 0
        with sidecar.server.ingest.monitor():  # as if it were busy
            for _ in range(10):
                try:
                    sidecar.client.observe(traffic(50))
                except grpc.RpcError as error:
                    shed += 50 * (error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED)
            assert sidecar.total("build_info") == 1
        sidecar.send([])
        assert sidecar.total("rejected_total", reason="overloaded") == shed >= 400
        assert sidecar.total("requests_total") == 500 - shed


def test_a_canary_needs_a_fresh_id_signed_with_the_monitors_key(sidecar):
    ids = CanaryIds(sidecar.send([]).canary_key)
    signed = [replace(seen, request_id=ids.issue(seen.canary, time.time())) for seen in canary_round(0.5)]
    sidecar.send(signed)
    assert (sidecar.total("requests_total"), sidecar.total("drift_level", kind="model")) == (0, 1)
    sidecar.send(signed[:1] + canary_round()[:1])
    assert sidecar.total("requests_total") == 2


def test_a_given_baseline_is_reloaded_and_a_broken_one_leaves_the_last_in_use(short_dir, monkeypatch):
    monkeypatch.setattr(app, "RELOAD_SECONDS", 0.05)
    with serving(short_dir, watching=True) as sidecar:
        (short_dir / "given.safetensors").write_bytes(b"half a file")
        wait_for(lambda: sidecar.total("baseline_load_failed") == 1)
        assert sidecar.total("baseline_info", baseline_id=baseline().info.id) == 1
        save_baseline(replace(baseline(), info=replace(baseline().info, id="next")), short_dir / "given.safetensors")
        wait_for(lambda: sidecar.total("baseline_info", baseline_id="next") > sidecar.total("baseline_load_failed"))
