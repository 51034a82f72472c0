import signal
import subprocess
import sys
from contextlib import closing, contextmanager

import psutil
import pytest
import yaml

from latentwatch.cli import run
from latentwatch.engines.vllm_server import free_port
from latentwatch.net.address import DEFAULT_HTTP
from latentwatch.supervisor import MEMORY_VARIABLE, RESERVE, _http_address
from latentwatch.wire.client import MonitorClient
from tests.support.programs import Sidecar, first_on_path, samples, wait_for
from tests.support.synthetic import traffic


@contextmanager
def supervised(folder, *arguments, environment=None):
    http = f"127.0.0.1:{free_port()}"
    command = [sys.executable, "-m", "latentwatch", "supervise", f"--http={http}", "--state-dir", folder, *arguments]
    with subprocess.Popen([*command, "--listen", f"unix://{folder}/socket"], env=environment) as process:
        try:
            yield process, http
        finally:
            process.terminate()
    assert process.returncode == 0


def test_it_restarts_a_killed_monitor_counts_that_and_stops_it_cleanly(short_dir):
    with Sidecar(short_dir, command="supervise") as sidecar:
        (child,) = psutil.Process(sidecar.process.pid).children()
        child.kill()
        wait_for(lambda: sidecar.total("restarts_total") == 1 and samples(sidecar.http, "build_info"))
        with closing(MonitorClient(sidecar.target)) as client:
            assert client.observe(traffic(3)).accepted == 3
        sidecar.process.send_signal(signal.SIGTERM)
        assert sidecar.process.wait(30) == 0
    assert [line["cause"] for line in sidecar.log() if line["event"] == "monitor_down"] == ["crash"]
    assert sidecar.log()[-1]["event"] == "stopped"


@pytest.mark.parametrize("mistake", ["--learn-requests=few", "--no-such-flag"])
def test_it_outlives_a_bad_setting_and_reports_it(short_dir, capsys, mistake):
    with supervised(short_dir, mistake) as (process, http):
        wait_for(lambda: samples(http, "supervisor_down", cause="bad_setting"))
        wait_for(lambda: run(["status", "--http", http]) == 2 and mistake[:14] in capsys.readouterr().err)
        wait_for(lambda: samples(http, "restarts_total")[0].value >= 1)
        assert process.poll() is None


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts every allocation against RLIMIT_DATA")
def test_a_monitor_that_wants_more_than_the_limit_fails_alone(short_dir):
    limit = 512 * 2**20
    greedy = "import sys\nif 'serve' in sys.argv: hoard = [bytearray(b'x') * 2**24 for _ in range(64)]; sys.exit(3)"
    (short_dir / "typer.py").write_text(greedy)  # the monitor imports it, and the supervisor must not
    environment = {MEMORY_VARIABLE: str(limit)} | first_on_path(short_dir)
    with supervised(short_dir, environment=environment) as (process, http):
        (down,) = wait_for(lambda: samples(http, "supervisor_down"))
        assert down.labels["cause"] == "memory"
        assert psutil.Process(process.pid).memory_info().rss < RESERVE / 2


@pytest.mark.parametrize(
    "text",
    [
        "http: 127.0.0.1:1 # http: 127.0.0.1:2",
        "# http: 127.0.0.1:2\r\n'http' : '[::1]:1'\r\n",
        '{"canary_url":["http://a:2"],"http":":1"}',
        "{threads: 2, http: my-host:1, listen: 127.0.0.1:2}",
        "canary_url: [a, http://b:2]\nhttp:\n  localhost:1",
        "http:\nlisten: 127.0.0.1:2",
    ],
)
def test_it_finds_the_address_that_yaml_finds_and_a_variable_or_flag_beats_that(tmp_path, monkeypatch, text):
    (tmp_path / "a=b").write_text(text)
    config = ["--config", str(tmp_path / "a=b")]
    assert _http_address(config) == (yaml.load(text, yaml.BaseLoader)["http"] or DEFAULT_HTTP)
    monkeypatch.setenv("LATENTWATCH_HTTP", ":3")
    assert (_http_address(config), _http_address([*config, "--http", ":4", "--http=:5"])) == (":3", ":5")
