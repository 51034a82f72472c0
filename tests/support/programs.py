"""The real programs, as processes on loopback."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlencode

from prometheus_client.parser import text_string_to_metric_families

from latentwatch.engines.vllm_server import free_port
from latentwatch.web import HttpError, fetch, fetch_json

RULES = Path(__file__).parents[2] / "deploy/alerts.yaml"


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

    def __init__(self, folder, *arguments, environment=None):
        self.folder, self.arguments = folder, [str(argument) for argument in arguments]
        self.target, self.http = f"unix://{folder}/socket", f"127.0.0.1:{free_port()}"
        self.environment = environment or {}
        self.process = None

    def start(self, *more, **options):
        command = [sys.executable, "-m", "latentwatch", "serve", "--listen", self.target, "--http", self.http]
        command += ["--state-dir", str(self.folder / "state"), *self.arguments, *more]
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
def prometheus(folder, targets):
    """With the shipped rules. Yields the function that runs a query."""
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(RULES)],
        "scrape_configs": [{"job_name": "all", "static_configs": [{"targets": targets}]}],
    }
    (folder / "prometheus.yaml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    flags = {
        "config.file": folder / "prometheus.yaml",
        "storage.tsdb.path": folder / "tsdb",
        "web.listen-address": address,
    }
    process = subprocess.Popen(["prometheus", *(f"--{k}={v}" for k, v in flags.items())], stderr=subprocess.DEVNULL)

    def query(expression):
        return fetch_json(f"http://{address}/api/v1/query?{urlencode({'query': expression})}")["data"]["result"]

    try:
        wait_for(lambda: len(query("up == 1")) == len(targets))
        yield query
    finally:
        process.kill()
        process.wait()
