import json
import signal
import socket
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from importlib import metadata

import pytest

from latentwatch.baseline.file import save_baseline
from latentwatch.cli import run
from latentwatch.engines.vllm_server import free_port
from latentwatch.monitor.causes import CAUSES
from latentwatch.net.address import TcpAddress
from latentwatch.net.http_server import GetServer, Response
from latentwatch.observation import Layout, Stream
from latentwatch.v1 import monitor_pb2 as pb
from latentwatch.wire.client import MonitorClient
from latentwatch.wire.recording import read_recording, write_recording
from tests.support.programs import Sidecar, first_on_path, wait_for
from tests.support.sidecar import serving
from tests.support.synthetic import STREAM, baseline, canary_round, traffic


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in a folder that has a baseline and a recording, and gives its output."""
    monkeypatch.chdir(tmp_path)
    save_baseline(baseline(), tmp_path / "base")
    write_recording(tmp_path / "calm", canary_round() + traffic(200))

    def call(line, status=0):
        capsys.readouterr()
        assert run(line.split()) == status
        out, err = capsys.readouterr()
        if status == 2:
            assert not out and err.count("\n") == 1 and err.startswith("latentwatch: ")
        return err if status == 2 else out

    return call


def levels(output):
    return [(event["kind"], event["level"]) for event in json.loads(output)["events"] if event["kind"] != "mix"]


def test_replay_plays_recordings_as_one_stream_on_the_recorded_clock_or_a_given_rate(cli, tmp_path):
    other_revision = replace(STREAM, revision="r2")
    write_recording(tmp_path / "shifted", traffic(500, seed=2, new_share=0.3, stream=other_revision))
    result = json.loads(output := cli("replay calm shifted --baseline base --json"))
    assert result["requests"] == 700 and 200 <= result["events"][0]["request_index"] < 240
    assert levels(output) == [("traffic", "notice"), ("traffic", "alert")]
    assert levels(cli("replay calm shifted --baseline base --json --rate 10")) == [("traffic", "notice")]
    assert "traffic alert" in cli("replay calm shifted --baseline base")


def test_a_flag_beats_a_variable_and_a_variable_the_file(cli, tmp_path, monkeypatch):
    def alerts(flags=""):
        return ("traffic", "alert") in levels(cli(f"replay shifted --config shared.yaml {flags}"))

    write_recording(tmp_path / "shifted", traffic(400, new_share=0.3))
    (tmp_path / "shared.yaml").write_bytes(
        "baseline: base\r\njson: yes\r\nalert-after: 9999\r\nlisten: :1".encode("utf-16")
    )
    assert not alerts()
    monkeypatch.setenv("LATENTWATCH_ALERT_AFTER", "60")
    assert alerts() and not alerts("--alert-after 9999")


def test_build_show_and_diff(cli, tmp_path):
    recordings = {
        "same": canary_round(0.02) + traffic(600, seed=5),
        "weights": canary_round(0.5) + traffic(600, seed=5),
        "users": canary_round() + traffic(600, seed=5, new_share=0.5),
    }
    for name, observations in recordings.items():
        write_recording(tmp_path / name, observations)
        assert "600 distinct requests" in cli(f"baseline build {name} --out {name}.st")
    assert "entropy_floor" in cli("baseline show same.st")
    assert json.loads(cli("baseline show same.st --json"))["layout"]["layers"] == [2, 4]
    assert "Model: the same" in cli("baseline diff base same.st")
    found = json.loads(cli("baseline diff base weights.st --json", status=1))
    assert [layer["canary_score"] > 1 for layer in found["layers"]] == [False, True]
    assert "traffic: changed" in cli("baseline diff base users.st", status=1)
    cli("baseline diff base users.st --gate model")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("replay calm", "--baseline is required"),
        ("replay calm --baseline calm", "it is a recording"),
        ("replay base --baseline base", "is not a recording"),
        ("replay nothing --baseline base", "No such file"),
        ("replay calm --baseline base --rate 0", "--rate is invalid"),
        ("replay calm --baseline base --rate nan", "--rate is invalid"),
        ("replay calm --baseline base --nonsense", "--nonsense"),
        ("replay calm --config typo.yaml", "did you mean alert_after?"),
        ("replay calm --config base", "larger than the limit"),
        ("replay other-model --baseline base", "the model 'model', not 'other'"),
        ("replay other-layers --baseline base", "layers (2, 4), not (1, 4)"),
        ("baseline build calm other-model --out new", "choose one with --stream"),
        ("baseline build calm other-layers --out new", "layers (2, 4), not (1, 4)"),
        ("baseline build other-model --out new", "there are 3"),
        ("baseline build calm --out new --stream other", "only 'model (r1-bfloat16)'"),
        ("baseline build calm --out calm", "it is also an input"),
        ("baseline build calm --out no/folder", "does not exist"),
        ("baseline show two", "has baselines of model, other"),
        ("baseline relearn --target unix:///nonexistent/socket", "No monitor answers"),
        ("record --model m --prompts nothing --out new", "Cannot read nothing"),
        ("status --http nonsense", "HOST:PORT"),
        ("frobnicate", "frobnicate"),
    ],
)
def test_bad_input_gives_one_sentence_and_status_2(cli, tmp_path, line, cause):
    (tmp_path / "typo.yaml").write_text("alert_afer: 1")
    write_recording(tmp_path / "other-model", traffic(3, stream=Stream("other")))
    write_recording(tmp_path / "other-layers", traffic(3, layout=Layout((1, 4), 96)))
    (tmp_path / "two").mkdir()
    for stream in (STREAM, Stream("other")):
        renamed = replace(baseline(), info=replace(baseline().info, stream=stream))
        save_baseline(renamed, tmp_path / f"two/{stream.model}.safetensors")
    assert cause in cli(line, status=2)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--listen {taken}", "Address already in use"),
        ("--http {taken}", "Address already in use"),
        ("--baseline {folder}/corrupt", "not a latentwatch baseline"),
        ("--learn-requests few", "--learn-requests is invalid"),
        ("--listen unix://relative", "three slashes"),
        ("--wait-for-baseline", "needs --baseline"),
        ("--ingest-mb 1e308", "--ingest-mb is invalid"),
        ("--device cuda:99", "needs the torch extra and a GPU"),
        ("--canary-url vllm:8000", "http://HOST:PORT"),
        ("--external-url https://user:secret@host", "--external-url is invalid: it should be of the form"),
        ("--signature-examples 5", "--signature-examples must be from"),
        ("--signatures absent", "absent"),
    ],
)
def test_serve_refuses_to_start_in_one_sentence(short_dir, arguments, cause):
    (short_dir / "corrupt").write_text("?")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        line = f"serve --listen 127.0.0.1:0 --http 127.0.0.1:0 --state-dir {short_dir} {arguments}"
        line = line.format(taken=f"127.0.0.1:{taken.getsockname()[1]}", folder=short_dir)
        done = subprocess.run([sys.executable, "-m", "latentwatch", *line.split()], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and cause in done.stderr


def test_serve_logs_json_needs_no_torch_and_loses_nothing_on_sigterm(short_dir):
    (short_dir / "torch.py").write_text("raise SystemExit('torch was imported')")
    save_baseline(baseline(), short_dir / "base")
    arguments = ("--baseline", short_dir / "base", "--record", short_dir / "seen")
    with Sidecar(short_dir, *arguments, environment=first_on_path(short_dir)) as sidecar:
        with closing(MonitorClient(sidecar.target)) as client:
            client.observe(traffic(300, new_share=0.5), timeout=30)
        sidecar.process.send_signal(signal.SIGTERM)
        assert sidecar.process.wait(30) == 0
    assert len(list(read_recording(short_dir / "seen"))) == 300 and not (short_dir / "socket").exists()
    (event,) = (line for line in sidecar.log() if line.get("kind") == "traffic")
    assert {"onset", "share", "moved", "pods", "request_ids"} <= event.keys()
    assert sidecar.log()[-1]["event"] == "stopped"


def test_relearn_and_rollback_reach_a_running_monitor(cli, short_dir):
    with serving(short_dir, learn_requests=200) as sidecar:
        sidecar.send(traffic(200))
        wait_for(lambda: sidecar.total("baseline_info"))
        assert "Model: unknown" in cli(f"baseline diff base {short_dir}/state")
        assert "no such stream" in cli(f"baseline relearn --target {sidecar.target} --model other", status=2)
        cli(f"baseline relearn --target {sidecar.target}")
        wait_for(lambda: sidecar.status()["streams"][0]["phase"] == "learning")
        cli(f"baseline rollback --http {sidecar.http}")
        wait_for(lambda: sidecar.status()["streams"][0]["phase"] == "watching")


def test_relearn_does_not_wait_for_the_next_round_of_canaries(cli, short_dir, monkeypatch):
    rounds = []
    monkeypatch.setattr("latentwatch.server.canaries.CanarySender._probe", lambda *call: rounds.append(call))
    settings = {"canary_url": ["http://127.0.0.1:8000"], "canary_interval": 3600, "build_signatures": False}
    with serving(short_dir, **settings) as sidecar:
        sidecar.send(traffic(5), pb.TapReport(model=STREAM.model, mode="full"))
        wait_for(lambda: len(rounds) == 1)
        cli(f"baseline relearn --target {sidecar.target}")
        wait_for(lambda: len(rounds) == 2)


@pytest.mark.vllm
def test_doctor_names_each_mistake_and_its_fix(cli, short_dir, monkeypatch):
    def doctor(status=1):
        return cli(f"doctor --http {sidecar.http}", status)

    with serving(short_dir, watching=True, without=["attack", "model", "prompt"]) as sidecar:
        assert "TARGET is not set" not in cli(f"doctor --http {sidecar.http} --listen {sidecar.target}", 1)
        monkeypatch.setenv("LATENTWATCH_TARGET", f"unix://{short_dir}/wrong")
        assert "FAULT No monitor answers" in doctor()
        monkeypatch.setenv("LATENTWATCH_TARGET", sidecar.target)
        assert "FAULT No tap has connected" in doctor()
        report = pb.TapReport(model=STREAM.model, mode="full")
        sidecar.send([], report)
        assert "FAULT No samples have arrived" in doctor()
        sidecar.send(traffic(5), report)
        assert "FAULT" not in doctor(status=0)
        with monkeypatch.context() as another_shell:
            another_shell.delenv("LATENTWATCH_TARGET")
            assert "FAULT" not in doctor(status=0)
        with monkeypatch.context() as broken:
            broken.setenv("VLLM_PLUGINS", "other")
            broken.setattr("importlib.metadata.EntryPoints.names", set())
            broken.setattr("latentwatch.tap.engine.surface.COMMON", {"sampling_params.py": {"SamplingParams": "gone"}})
            found = doctor()
        assert all(text in found for text in ("leaves the plugin out", "cannot find the plugin", "SamplingParams.gone"))
        assert found.count("Fix: ") == 3
        sidecar.send(traffic(1, stream=Stream("other")))
        assert "FAULT other is not fully watched (baseline_mismatch)" in doctor()


def test_install_tap_gives_a_plugin_that_others_can_read_and_shadows_nothing(cli, tmp_path):
    for _ in range(2):
        cli("install-tap volume")
    volume = tmp_path / "volume"
    (found,) = metadata.distributions(path=[str(volume)])
    installed = metadata.entry_points(group="vllm.general_plugins")["latentwatch"]
    assert [(entry.group, entry.value) for entry in found.entry_points] == [(installed.group, installed.value)]
    assert all(path.name.startswith("latentwatch") for path in volume.iterdir())
    assert all(path.stat().st_mode & 0o004 for path in volume.rglob("*"))
    (tmp_path / "checkout/latentwatch").mkdir(parents=True)
    assert "did not put there" in cli("install-tap checkout", status=2)
    assert "Cannot install" in cli("install-tap calm/tap", status=2)


def test_doctor_does_not_blame_the_canaries_settings_while_no_tap_has_connected(cli, short_dir, monkeypatch):
    monkeypatch.setattr("latentwatch.cli.doctor._engine", lambda: ())
    with serving(short_dir, canary_url=[f"http://127.0.0.1:{free_port()}"]) as sidecar:
        wait_for(lambda: sidecar.status()["canary_error"])
        found = cli(f"doctor --http {sidecar.http}", status=1)
    assert found.count("FAULT") == 1 and "--canary-url" not in found


def test_doctor_calls_rejections_and_dead_taps_faults(cli, short_dir, monkeypatch):
    monkeypatch.setattr("latentwatch.monitor.taps.DEAD_AFTER", 0)
    with serving(short_dir, watching=True) as sidecar:
        sidecar.send(traffic(2) + traffic(1, layout=Layout((1, 4), 96)), pb.TapReport(model="model", mode="full"))
        found = cli(f"doctor --http {sidecar.http} --target {sidecar.target}", status=1)
    assert "(blind). The tap in  has stopped" in found and "the same LATENTWATCH_LAYERS" in found


def test_doctor_passes_a_dead_tap_whose_pod_now_serves_another_model(cli, short_dir, monkeypatch):
    monkeypatch.setattr("latentwatch.monitor.taps.Taps._state", lambda _, tap, now: tap.report.reason)
    with serving(short_dir, watching=True, without=["attack", "model", "prompt"]) as sidecar:
        sidecar.send([], pb.TapReport(model="earlier", mode="full", reason="dead"))
        assert "FAULT earlier" in cli(f"doctor --http {sidecar.http} --target {sidecar.target}", status=1)
        sidecar.send(traffic(2), pb.TapReport(model="model", mode="full", reason="active"))
        assert "earlier" not in cli(f"doctor --http {sidecar.http} --target {sidecar.target}")


def test_status_and_doctor_name_each_cause_of_going_unwatched(cli, short_dir):
    with serving(short_dir, watching=True, max_streams=2) as sidecar:
        streams = (STREAM, Stream("other"), replace(STREAM, adapter="third"))
        report = pb.TapReport(model="model", mode="full", dropped={"too_many_adapters": 3})
        sidecar.send([seen for stream in streams for seen in traffic(2, stream=stream)], report)
        shown = cli(f"status --http {sidecar.http}"), cli(f"doctor --http {sidecar.http} --target {sidecar.target}", 1)
    for cause in ("baseline_mismatch", "too_many_streams", "too_many_adapters"):
        assert all(f"is not fully watched ({cause})" in text and CAUSES[cause].remedy in text for text in shown)


@pytest.mark.parametrize("command", ["status", "apps", "incidents"])
def test_a_monitor_of_the_first_release_is_refused_in_one_sentence(command, capsys):
    status = Response(200, b'{"version": "0.1.0", "streams": [], "taps": []}')
    with closing(GetServer(TcpAddress("127.0.0.1", 0), lambda _: status, print)) as server:
        assert run([command, "--http", str(server.address)]) == 2
    assert "is of release 0.1.0" in capsys.readouterr().err
