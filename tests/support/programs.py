"""The real programs, as processes on loopback."""

import json
import os
import shutil
import subprocess
import sys
import threading
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlencode

import yaml
from prometheus_client.parser import text_string_to_metric_families

from latentwatch.engines.vllm_server import free_port
from latentwatch.net.web import HttpError, fetch, fetch_json
from tests.support.monitor_faults import watch_log

ROOT = Path(__file__).parents[2]
RULES = ROOT / "deploy/alerts.yaml"


def first_on_path(folder):
    """Keeps the rest of PYTHONPATH, which may say which latentwatch is under test."""
    return {"PYTHONPATH": os.pathsep.join(filter(None, (str(folder), os.environ.get("PYTHONPATH"))))}


def wait_for(condition, timeout=60.0):
    """The condition's first true value."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        with suppress(HttpError):
            if value := condition():
                return value
        time.sleep(0.1)
    raise AssertionError(f"still not so after {timeout} s")


def samples(address, name, **labels):
    families = text_string_to_metric_families(fetch(f"http://{address}/metrics").decode())
    found = (sample for family in families for sample in family.samples if sample.name == f"latentwatch_{name}")
    return [sample for sample in found if labels.items() <= sample.labels.items()]


class Sidecar:
    """`latentwatch serve`, which can be started again on the same addresses and state."""

    def __init__(self, folder, *arguments, environment=None, command="serve"):
        self.folder, self.arguments = folder, [str(argument) for argument in arguments]
        self.target, self.http = f"unix://{folder}/socket", f"127.0.0.1:{free_port()}"
        self.environment = {"LATENTWATCH_FIND_VLLM": "false", **(environment or {})}  # it would add to vLLM's load
        self.command = command
        self.process = None

    def start(self, *more, **options):
        command = [sys.executable, "-m", "latentwatch", self.command, "--listen", self.target, "--http", self.http]
        command += ["--state-dir", str(self.folder / "state"), *self.arguments, *more]
        watch_log(self.folder / "sidecar.log")
        with (self.folder / "sidecar.log").open("ab") as log:
            self.process = subprocess.Popen(command, stderr=log, env=os.environ | self.environment, **options)
        wait_for(lambda: self.process.poll() is not None or fetch(f"http://{self.http}/readyz"))
        assert self.process.poll() is None, (self.folder / "sidecar.log").read_text()
        return self

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def status(self):
        return fetch_json(f"http://{self.http}/api/v1/status")

    def stream(self):
        return next(iter(self.status()["streams"]), {})

    def total(self, name, **labels):
        return sum(sample.value for sample in samples(self.http, name, **labels))

    def log(self):
        return [json.loads(line) for line in (self.folder / "sidecar.log").read_text().splitlines()]


@contextmanager
def running(program, flags, folder, cwd=None):
    with (folder / f"{program}.log").open("wb") as log:
        command = [program, *(f"--{name}={value}" for name, value in flags.items())]
        process = subprocess.Popen(command, stdout=log, stderr=log, cwd=cwd)
    try:
        yield
    finally:
        process.kill()
        process.wait()


@contextmanager
def prometheus(folder, targets, alertmanager=None):
    """With the shipped rules. A target is an address, or an address and its labels. Yields the query function."""
    groups = [(target, {}) if isinstance(target, str) else target for target in targets]
    scraped = [{"targets": [address], "labels": labels} for address, labels in groups]
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(RULES)],
        "scrape_configs": [{"job_name": "all", "static_configs": scraped}],
        "alerting": {"alertmanagers": [{"static_configs": [{"targets": [alertmanager]}]}] if alertmanager else []},
    }
    (folder / "prometheus.yaml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    flags = {
        "config.file": folder / "prometheus.yaml",
        "storage.tsdb.path": folder / "tsdb",
        "web.listen-address": address,
    }

    def query(expression):
        return fetch_json(f"http://{address}/api/v1/query?{urlencode({'query': expression})}")["data"]["result"]

    with running("prometheus", flags, folder):
        wait_for(lambda: len(query("up == 1")) == len(targets))
        yield query


@contextmanager
def web_server():
    """Keeps the body of each POST, and serves what was PUT. Yields its URL and the bodies by path."""
    bodies = defaultdict(list)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies[self.path].append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

        do_PUT = do_POST

        def do_GET(self):
            tag = f'"{len(bodies[self.path])}"'
            status = 404 if not bodies[self.path] else 304 if self.headers["If-None-Match"] == tag else 200
            bodies["statuses"].append(status)
            self.send_response(status)
            self.send_header("ETag", tag)
            self.end_headers()
            self.wfile.write(bodies[self.path][-1] if status == 200 else b"")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", bodies
        finally:
            server.shutdown()


@contextmanager
def alertmanager(folder, slack=""):
    """With the shipped routing and a webhook. Yields its address, and the function that lists the alerts sent.

    With the URL of a stand-in for Slack, it posts there by the shipped template.
    """
    with web_server() as (url, bodies):
        config = yaml.safe_load((RULES.parent / "compose/alertmanager.yaml").read_text())
        config["route"] |= {"group_wait": "1s", "group_interval": "1s"}
        config["receivers"][0]["webhook_configs"] = [{"url": f"{url}/hook"}]
        if slack:
            parts = {part: f'{{{{ template "latentwatch.{part}" . }}}}' for part in ("title", "text")}
            config["templates"] = [str(ROOT / "deploy/alertmanager.tmpl")]
            config["receivers"][0]["slack_configs"] = [{"api_url": slack, **parts}]
        (folder / "alertmanager.yaml").write_text(json.dumps(config))
        address = f"127.0.0.1:{free_port()}"
        flags = {"config.file": folder / "alertmanager.yaml", "storage.path": folder / "alerts"}
        flags |= {"web.listen-address": address, "cluster.listen-address": ""}
        program = "alertmanager" if shutil.which("alertmanager") else "prometheus-alertmanager"  # Debian's name
        with running(program, flags, folder, ROOT / ".tools"):  # where scripts/setup.sh has it look for templates
            wait_for(lambda: fetch(f"http://{address}/-/ready"))
            yield address, lambda: [alert for body in bodies["/hook"] for alert in json.loads(body)["alerts"]]
