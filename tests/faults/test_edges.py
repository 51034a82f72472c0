"""Faults at the monitor's edges: slow peers, shared cores, the supervisor's settings and other people's text."""

import base64
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from latentwatch.baseline.file import save_baseline
from latentwatch.baseline.source import BaselineSource
from latentwatch.cli import run
from latentwatch.engines.vllm_server import free_port
from latentwatch.net import web
from latentwatch.observation import Stream
from latentwatch.research.profile.figures import load_profile
from latentwatch.v1 import monitor_pb2 as pb
from latentwatch.views.reports.profiles import write_profiles
from latentwatch.wire.recording import write_recording
from tests.support.programs import samples, wait_for
from tests.support.sidecar import serving
from tests.support.synthetic import baseline, traffic

LATENTWATCH = [sys.executable, "-m", "latentwatch"]
CONTROLS = "\x1b\x00\u202e"
BEGINNINGS = {
    "headers": b"HTTP/1.1 200 OK\r\nX-Slow: ",
    "body": b"HTTP/1.1 200 OK\r\n\r\n",
    "error": b"HTTP/1.1 500 Oops\r\n\r\n",
}


@contextmanager
def dripping(beginning, drops=100):
    """A server that sends the beginning, and then 20 bytes a second. Yields its URL and two events."""
    asked, hung_up, closing = threading.Event(), threading.Event(), threading.Event()

    def answer():
        with listener.accept()[0] as client:
            client.recv(65536)
            asked.set()
            try:
                client.sendall(beginning)
                for _ in range(drops):
                    closing.wait(0.05)
                    client.sendall(b"x")
            except OSError:
                hung_up.set()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/baseline", asked, hung_up
        finally:
            closing.set()


@contextmanager
def started(*arguments, **options):
    with subprocess.Popen([*LATENTWATCH, *map(str, arguments)], **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(15)
            process.kill()


@pytest.mark.parametrize("part", BEGINNINGS)
def test_a_time_out_is_for_the_whole_call_and_hangs_up(part):
    with dripping(BEGINNINGS[part]) as (url, _, hung_up):
        with pytest.raises(web.HttpError, match="timed out"):
            web.fetch(url, timeout=0.5)
        assert hung_up.wait(10)


@pytest.mark.parametrize("call", [lambda url: BaselineSource(url).load(), lambda url: web.upload(url, b"baseline")])
def test_a_baseline_that_drips_meets_a_deadline(monkeypatch, call):
    monkeypatch.setattr(web, "TRANSFER_SECONDS", 0.5, raising=False)
    with dripping(BEGINNINGS["body"]) as (url, _, _), pytest.raises(web.HttpError, match="timed out"):
        call(url)


def test_sigterm_ends_serve_during_its_first_download(short_dir):
    places = ["--listen", f"unix://{short_dir}/socket", "--http", "127.0.0.1:0", "--state-dir", short_dir]
    with (
        dripping(BEGINNINGS["body"], drops=10_000) as (url, asked, _),
        started("serve", "--baseline", url, *places) as process,
    ):
        assert asked.wait(60)
        process.send_signal(signal.SIGTERM)
        assert process.wait(15) == 0


@pytest.mark.parametrize("clients", [64, 500])
def test_probes_and_scrapes_are_answered_among_slow_clients(short_dir, clients):
    with serving(short_dir) as sidecar, ExitStack() as stack:
        for _ in range(clients):
            slow = stack.enter_context(socket.create_connection(("127.0.0.1", sidecar.server.http.address.port)))
            with suppress(OSError):  # it may have been dropped already
                slow.sendall(b"GET /metrics HTTP/1.1\r\nX-Slow: ")
        assert web.fetch(f"http://{sidecar.http}/healthz") == b"ok\n"
        assert sidecar.total("build_info") == 1


def test_a_slow_client_does_not_keep_the_supervisor_from_starting_the_monitor_again():
    port = free_port()

    def restarts():
        return samples(f"127.0.0.1:{port}", "restarts_total")[0].value + 1

    with started("supervise", "--http", f"127.0.0.1:{port}", "--no-such-flag"):
        before = wait_for(restarts)
        with socket.socket() as slow:
            wait_for(lambda: slow.connect_ex(("127.0.0.1", port)) == 0)
            with pytest.raises(ConnectionError):  # the port is given back to the monitor
                for _ in range(200):
                    slow.sendall(b"x")
                    time.sleep(0.1)
        wait_for(lambda: restarts() > before)


def threads_after(arguments, before="", **variables):
    """The threads of each BLAS library and, once the command is done, OpenMP's variables."""
    script = f"""
import json, os, sys, threadpoolctl
from latentwatch.cli import main

def report(*_, **__):
    import scipy.linalg
    blas = {{found["num_threads"] for found in threadpoolctl.threadpool_info() if found["user_api"] == "blas"}}
    print(json.dumps([*blas, os.environ.get("OMP_NUM_THREADS"), os.environ.get("OMP_WAIT_POLICY")]), flush=True)
    os._exit(0)

{before}
sys.exit = report
main()
"""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "OPENBLAS_NUM"))}
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return json.loads(subprocess.check_output(command, env=inherited | variables).splitlines()[-1])


several_cores = pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs Linux and two cores"
)
REPLAY = ["replay", "nothing.lwr", "--baseline", "nothing"]


@several_cores
def test_a_command_has_no_threads_that_spin_beside_a_busy_neighbour_unless_they_are_asked_for():
    blas, _, waiting = threads_after(REPLAY)
    assert (blas, waiting) == (1, "PASSIVE")
    assert threads_after(REPLAY, OMP_NUM_THREADS="2") == [2, "2", None]


@several_cores
def test_a_command_keeps_to_its_affinity():
    assert threads_after(REPLAY, "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])")[:2] == [1, "1"]


@several_cores
@pytest.mark.parametrize(("flags", "asked", "threads"), [([], "", 1), ([], "2", 2), (["--threads", "1"], "2", 1)])
def test_serve_takes_its_threads_from_the_flag_and_then_from_openmps_variable(flags, asked, threads):
    before = "import latentwatch.server.app as app; app.Server = report"
    assert threads_after(["serve", *flags], before, **{"OMP_NUM_THREADS": asked} if asked else {})[0] == threads


@pytest.mark.parametrize("by_variable", [False, True])
def test_the_supervisor_reports_a_bad_setting_at_the_address_in_the_config(tmp_path, by_variable):
    http, config = f"127.0.0.1:{free_port()}", tmp_path / "options.yaml"
    config.write_text(f'learn_requests: few\nhttp: "{http}"  # for Prometheus\n')
    environment = os.environ | ({"LATENTWATCH_CONFIG": str(config)} if by_variable else {})
    with started("supervise", *([] if by_variable else ["--config", config]), env=environment):
        assert wait_for(lambda: samples(http, "supervisor_down", cause="bad_setting"), timeout=30)


def test_control_characters_stay_out_of_metrics_and_no_two_names_become_one(short_dir):
    ordinary = ["模型\u3000ü/β", "می\u200cشد", "models\\base"]
    names = [*ordinary, "m", f"m{CONTROLS}", "m\\x1b\\x00\\u202e", "m\\x5cx1b\\x5cx00\\x5cu202e", "m\n", "m\\n"]
    with serving(short_dir) as sidecar:
        report = pb.TapReport(model=CONTROLS, source=pb.Source(pod=CONTROLS), reason=CONTROLS, dropped={CONTROLS: 1})
        sidecar.send([traffic(1, stream=Stream(name))[0] for name in names], report)
        assert not set(CONTROLS) & set(web.fetch(f"http://{sidecar.http}/metrics").decode())
        shown = {sample.labels["model_name"] for sample in samples(sidecar.http, "requests_total")}
    assert len(shown) == len(names) and shown > set(ordinary)


def test_control_characters_stay_out_of_the_replay_page(tmp_path):
    save_baseline(baseline(), tmp_path / "baseline")
    write_recording(tmp_path / "shift", traffic(120, new_share=1, request_id=f"ü{CONTROLS}"))
    files = [tmp_path / "shift", "--baseline", tmp_path / "baseline", "--html", tmp_path / "page"]
    assert run(["replay", *map(str, files)]) == 0
    page = (tmp_path / "page").read_text()
    assert not set(CONTROLS) & set(page) and "ü\\x1b\\x00\\u202e" in page


def test_control_characters_stay_out_of_a_profiles_title_tables_and_plots(tmp_path):
    profile = load_profile(Path(__file__).parents[1] / "fixtures/profile-1.json")
    profile.model = f"m{CONTROLS}"
    for profiles in [profile], [profile, profile]:
        write_profiles(profiles, tmp_path / "page")
        page = (tmp_path / "page").read_text()
        plots = [base64.b64decode(part.partition('"')[0]).decode() for part in page.split("base64,")[1:]]
        assert plots and not set(CONTROLS) & set(page + "".join(plots))
