"""The monitor builds signatures through --canary-url, keeps them, and takes given ones."""

import json
import stat
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from queue import Queue

import pytest

from latentwatch.cli import run
from latentwatch.errors import InputError
from latentwatch.observation import Layout, Stream
from latentwatch.signatures import gathering
from latentwatch.signatures.asking import Pace
from latentwatch.signatures.examples import built_in_examples
from latentwatch.signatures.file import load_signatures, save_signatures
from latentwatch.state.folder import REVISIONS_KEPT
from latentwatch.state.signature_store import SignatureStore
from latentwatch.wire.recording import read_recording
from tests.support.programs import samples, wait_for
from tests.support.sidecar import serving
from tests.support.synthetic import STREAM, traffic
from tests.support.tapped import LOST, signatures, tapped

SIZE = 200
REVISED = Stream(STREAM.model, "r2-bfloat16")


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    for name, value in {
        "signatures.gathering.FEWEST_BUILT_IN": SIZE,
        "signatures.asking.ARRIVAL": 0.05,  # the stand-in delivers before it answers
        "server.app.RELOAD_SECONDS": 0.1,
        "server.app.POLL_SECONDS": 0.1,
        "server.signature_builder.POLL_SECONDS": 0.1,
        "server.signature_builder.TAKEN_SECONDS": 0.1,
        "server.signature_builder.RETRY_SECONDS": (0.05, 0.4),
    }.items():
        monkeypatch.setattr(f"latentwatch.{name}", value)


@contextmanager
def building(folder, vllm, **settings):
    defaults = {"canary_url": [vllm.url], "canary_interval": 1, "signature_rate": 1000, "signature_examples": SIZE}
    with serving(folder, **defaults | settings) as sidecar:
        sidecar.send(traffic(1, stream=vllm.stream, layout=vllm.layout))
        yield sidecar


def in_use(sidecar, stream=STREAM):
    return next((one.signatures for one in sidecar.server.ingest.reading.streams if one.stream == stream), "")


def stored(folder):
    return [load_signatures(path) for path in SignatureStore(folder / "state").files()]


def test_it_builds_apart_from_the_traffic_and_again_only_for_other_layers(short_dir):
    with tapped(short_dir) as vllm:
        with building(short_dir, vllm, record=short_dir / "live.lwr") as sidecar:
            built = wait_for(lambda: in_use(sidecar))
            wait_for(lambda: samples(sidecar.http, "drift_score", signal="model"))  # the canaries' rounds are whole
            assert sidecar.total("requests_total") == 1
            assert sidecar.total("signatures_info", signatures_id=built) == 1
        (file,) = SignatureStore(short_dir / "state").files()
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        assert not [seen for seen in read_recording(short_dir / "live.lwr") if "example" in seen.request_id]
        assert len(vllm.examples) == SIZE + 1
        assert all(body["max_tokens"] == 1 and body["priority"] > 0 for body in vllm.examples)

        with building(short_dir, vllm) as sidecar:
            assert in_use(sidecar) == built
            time.sleep(0.5)
        assert len(vllm.examples) == SIZE + 1

        vllm.layout = Layout((1, 4), 96)
        with building(short_dir, vllm) as sidecar:
            assert run(["baseline", "relearn", "--http", sidecar.http]) == 0
            wait_for(lambda: [one.layers for one in stored(short_dir)] == [(2, 4), (1, 4)])


def test_a_rollout_in_the_midst_of_a_build_does_not_mix_revisions(short_dir, monkeypatch):
    def roll_out(body):
        vllm.stream = REVISED if len(vllm.examples) > 50 else STREAM

    taken, state = Counter(), gathering.example_state
    monkeypatch.setattr(gathering, "example_state", lambda seen: taken.update([seen.stream]) or state(seen))
    with tapped(short_dir, roll_out) as vllm, building(short_dir, vllm):
        (built,) = wait_for(lambda: stored(short_dir))
    assert built.revision == REVISED.revision and taken == {STREAM: 49, REVISED: SIZE}


def test_refused_failed_and_lost_requests_cost_only_themselves(short_dir):
    examples = built_in_examples(SIZE)
    plain = [one.request.prompt[-1]["content"] for one in examples if not one.label]
    too_long, poison = [text for text in plain if plain.count(text) == 1][-2:]

    def fault(body):
        last = body["messages"][-1]["content"]
        if "priority" in body or body["messages"][0]["role"] == "system" or last.endswith(too_long):
            return 400
        return 500 if last.endswith(poison) else {30: LOST, 60: 503}.get(len(vllm.examples))

    with tapped(short_dir, fault) as vllm, building(short_dir, vllm) as sidecar:
        wait_for(lambda: in_use(sidecar))
        wait_for(lambda: not sidecar.status()["signature_build"])
        assert not sidecar.total("signatures_failed")
    counts = Counter(one.label for one in examples)
    assert stored(short_dir)[0].examples == sum(count for count in counts.values() if count >= 5) - 2


def test_a_failing_build_shows_backs_off_and_goes_on_where_it_was(short_dir, capsys):
    with tapped(short_dir, lambda body: 503 * (len(vllm.examples) > 41)) as vllm, building(short_dir, vllm) as sidecar:
        wait_for(lambda: len(vllm.times) >= 47)
        assert vllm.times[46] - vllm.times[45] >= 0.4
        assert sidecar.total("signatures_failed", stage="build") == 1
        assert sidecar.total("signature_build_ratio") == 40 / SIZE
        assert run(["status", "--http", sidecar.http]) == 0
        shown = capsys.readouterr().out
        assert f"built: 40 of {SIZE}, with about" in shown and "answered 503" in shown
        vllm.fault = lambda body: None
        wait_for(lambda: in_use(sidecar) and not sidecar.total("signatures_failed"))
        assert len(vllm.examples) < SIZE + 30


def test_a_model_that_refuses_most_examples_is_left_alone(short_dir):
    with tapped(short_dir, lambda body: 400 * (len(vllm.examples) > 1)) as vllm, building(short_dir, vllm) as sidecar:
        assert "context may be too short" in wait_for(lambda: sidecar.status()["signature_build_error"])
        time.sleep(0.6)
        assert len(vllm.examples) <= SIZE / 3 + 2 and sidecar.total("signatures_failed", stage="build") == 1


def test_no_attack_is_sent_while_states_do_not_come_back(short_dir):
    with tapped(short_dir, lambda body: LOST) as vllm, building(short_dir, vllm) as sidecar:
        wait_for(lambda: len(vllm.examples) >= 3)
        assert "do not arrive" in sidecar.status()["signature_build_error"]
    assert len({json.dumps(body["messages"]) for body in vllm.examples}) == 1


def test_it_keeps_to_its_rate_and_stops_with_the_monitor(short_dir):
    with tapped(short_dir) as vllm:
        with building(short_dir, vllm, signature_rate=10):
            started = time.monotonic()
            wait_for(lambda: len(vllm.times) >= 10)
        assert vllm.times[9] - started > 0.7
        sent = len(vllm.times)
        time.sleep(0.4)
        assert len(vllm.times) <= sent + 1


def test_replicas_build_once_and_share_a_first_set_early(short_dir, monkeypatch):
    monkeypatch.setattr("latentwatch.server.signature_builder.FIRST_FIT", SIZE - 16)
    a, b, shared = short_dir / "a", short_dir / "b", short_dir / "state"
    a.mkdir()
    b.mkdir()
    gate = Queue()
    with (
        tapped(a, lambda body: len(first.examples) in (20, SIZE) and gate.get(timeout=60)) as first,
        tapped(b) as second,
        building(a, first, shared_dir=shared) as builder,
    ):
        wait_for(lambda: first.examples)
        with building(b, second, shared_dir=shared) as follower:
            assert wait_for(lambda: follower.status()["signature_builder"])
            gate.put(None)
            early = wait_for(lambda: in_use(follower))
            gate.put(None)
            wait_for(lambda: in_use(follower) == in_use(builder) != early)
            assert [one.id for one in stored(short_dir)] == [in_use(follower)]
    assert not second.examples


def test_what_cannot_be_stored_is_used_and_stored_later(short_dir):
    blocked = SignatureStore(short_dir / "state").path(signatures(), first=False)
    blocked.mkdir(parents=True)
    with tapped(short_dir) as vllm, building(short_dir, vllm) as sidecar:
        built = wait_for(lambda: in_use(sidecar))
        assert sidecar.total("signatures_failed", stage="files") == 1
        blocked.rmdir()
        wait_for(lambda: not sidecar.total("signatures_failed"))
        assert [one.id for one in stored(short_dir)] == [built] and len(vllm.examples) == SIZE + 1


def test_old_revisions_are_pruned_but_not_those_in_use_or_of_other_models(tmp_path):
    store, other = SignatureStore(tmp_path), replace(signatures(), model="other")
    for saved in (
        other,
        signatures(),
        *(replace(signatures(), revision=f"n{one}") for one in range(REVISIONS_KEPT + 2)),
    ):
        store.save(saved, False, in_use=[store.path(signatures(), False)])
    assert len(store.files()) == REVISIONS_KEPT + 2
    assert {store.path(other, False), store.path(signatures(), False)} <= set(store.files())


@pytest.mark.parametrize("given", [False, True], ids=["turned-off", "given"])
def test_nothing_is_sent(short_dir, given):
    save_signatures(signatures(), short_dir / "given")
    settings = {"signatures": [short_dir / "given"]} if given else {"build_signatures": False}
    with tapped(short_dir) as vllm, building(short_dir, vllm, **settings) as sidecar:
        wait_for(lambda: sidecar.status()["taps"])
        time.sleep(0.5)
        assert in_use(sidecar) == signatures().id * given and not vllm.examples


def test_a_given_file_is_reloaded_and_damage_keeps_the_last(short_dir):
    save_signatures(signatures(), file := short_dir / "given")
    with serving(short_dir, signatures=[file]) as sidecar:
        sidecar.send(traffic(1) + traffic(1, stream=Stream("other")))
        assert [one.labels["model_name"] for one in samples(sidecar.http, "unwatched", cause="signatures")] == ["other"]
        file.write_bytes(b"damaged")
        wait_for(lambda: sidecar.total("signatures_failed", stage="files"))
        assert in_use(sidecar) == signatures().id
        save_signatures(replace(signatures(), id="0123456789ab"), file)
        wait_for(lambda: in_use(sidecar) == "0123456789ab" and not sidecar.total("signatures_failed"))


def test_a_bad_file_is_refused_at_the_start(short_dir):
    (file := short_dir / "given").write_bytes(b"damaged")
    with pytest.raises(InputError, match=str(file)), serving(short_dir, signatures=[file]):
        pass
    save_signatures(replace(signatures(), model="other"), file)
    with pytest.raises(InputError, match="'other', but --baseline for"), serving(short_dir, True, signatures=[file]):
        pass


def test_stored_signatures_are_built_again_for_a_tap_that_scores_tokens_and_a_restart_loses_little(short_dir):
    SignatureStore(short_dir / "state").save(signatures(), first=False, in_use=())
    with tapped(short_dir, lambda body: 503 * (len(vllm.examples) > 250)) as vllm:
        vllm.scans = True
        with building(short_dir, vllm) as sidecar:
            wait_for(lambda: len(vllm.examples) > 250)
            assert in_use(sidecar) == signatures().id and not vllm.directions
        vllm.fault, vllm.examples = lambda body: None, []
        with building(short_dir, vllm) as sidecar:
            assert wait_for(lambda: vllm.directions) == wait_for(
                lambda: stored(short_dir)[-1].tokens and stored(short_dir)[-1].id
            )
            wait_for(lambda: not (short_dir / "state/signatures/gathered").exists())
    assert SIZE * 0.75 <= len(vllm.examples) <= SIZE + 1
    assert any(body.get("continue_final_message") for body in vllm.examples)


def test_a_server_that_answers_slowly_gets_as_long_a_rest():
    rests = []
    pace = Pace(100, rests.append)
    for seconds in (0.05, 0.1, 0.05, 4.0):
        pace.note(seconds)
        pace.wait()
    assert max(rests[:3]) < 0.02 and rests[3] == pytest.approx(4.0, abs=0.1)
