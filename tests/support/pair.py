"""Two real monitors with --standby behind one address, a tap's client, and a server for their canaries."""

import json
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc

from latentwatch.engines.vllm_server import free_port
from latentwatch.net.web import fetch, fetch_json
from latentwatch.v1 import monitor_pb2 as pb
from latentwatch.wire.canary_ids import CanaryIds
from latentwatch.wire.client import Credentials, MonitorClient
from tests.support.links import Link
from tests.support.monitor_faults import watch_log
from tests.support.programs import samples, wait_for

TOKEN = "sesame"
# The same program with shorter waits.
HURRIED = """
from latentwatch.cli import main
from latentwatch.state import lease
from latentwatch.server import app
from latentwatch.server.replicas import election
lease.SECONDS, election.BEAT, election.UNHEARD_AFTER, app.RETURN_SECONDS = 4.0, 0.2, 3.0, 0.5
main()
"""


class Pod:
    """Listens on one loopback address, and is reached through links on another."""

    def __init__(self, folder, name, stack, arguments, hurried):
        port, http_port = free_port(), free_port()
        self.http, self.log = f"127.0.0.1:{http_port}", folder / f"{name}.log"
        self.links = [stack.enter_context(Link(("127.0.0.2", one), [("127.0.0.1", one)])) for one in (port, http_port)]
        self.command = [sys.executable, *(("-c", HURRIED) if hurried else ("-m", "latentwatch")), "serve", "--standby"]
        self.command += ["--listen", f"127.0.0.1:{port}", "--http", self.http, "--advertise", "127.0.0.2"]
        self.command += ["--state-dir", str(folder / "state"), "--token", TOKEN, *map(str, arguments)]
        self.process = None
        stack.callback(self.kill)

    def start(self):
        watch_log(self.log)
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self.command, stderr=log)

    def wait_until_ready(self):
        wait_for(lambda: self.process.poll() is not None or fetch(f"http://{self.http}/readyz"))
        assert self.process.poll() is None, self.log.read_text()

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def hang(self, hung=True):
        self.process.send_signal(signal.SIGSTOP if hung else signal.SIGCONT)

    def cut(self, cut=True):
        for link in self.links:
            link.cut = cut

    @property
    def leads(self):
        return bool(samples(self.http, "leader")[0].value)

    @property
    def hears_the_tap(self):
        return bool(samples(self.http, "tap_info"))

    def status(self):
        return fetch_json(f"http://{self.http}/api/v1/status")

    def events(self, name):
        return [line for line in map(json.loads, self.log.read_text().splitlines()) if line["event"] == name]


class Heartbeats:
    """Calls as a tap does, and keeps the canaries' key of whichever monitor answered last."""

    def __init__(self, client, every):
        self.key = b""
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, args=(client, every))
        self._thread.start()

    def close(self):
        self._stop.set()
        self._thread.join()

    def _run(self, client, every):
        report, due = pb.TapReport(source=pb.Source(pod="pod-a"), model="model", mode="full"), 0.0
        while not self._stop.wait(max(due - time.monotonic(), 0.1)):
            due = time.monotonic() + every
            with suppress(grpc.RpcError):
                self.key = client.observe([], report).canary_key


@contextmanager
def canary_server():
    """Yields its URL, and the ids of the requests that it has had."""
    ids = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"data": [{"id": "model", "max_model_len": 4096}]}')

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            ids.append(self.headers["X-Request-Id"] or "")
            self.do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", ids
        finally:
            server.shutdown()


class Pair(ExitStack):
    def __init__(self, folder, *arguments, hurried=True):
        super().__init__()
        url, self._canary_ids = self.enter_context(canary_server())
        arguments = (*arguments, "--canary-url", url, "--canary-interval", 2, "--no-build-signatures")
        self.pods = [Pod(folder, name, self, arguments, hurried) for name in ("first", "second")]
        self.service = self.enter_context(Link(("127.0.0.1", 0), [pod.links[0].address for pod in self.pods]))
        self.tap = self.enter_context(closing(Heartbeats(self.client(), 0.2 if hurried else 1.0)))

    def client(self, pod=None):
        host, port = pod.links[0].address if pod else self.service.address
        return self.enter_context(closing(MonitorClient(f"{host}:{port}", Credentials(TOKEN))))

    def start(self):
        """Returns the leader and the standby."""
        for pod in self.pods:
            pod.start()
        for pod in self.pods:
            pod.wait_until_ready()
        wait_for(lambda: any(pod.hears_the_tap for pod in self.pods))
        return sorted(self.pods, key=lambda pod: not pod.leads)

    def has_canaries_for_the_tap(self):
        """Tells whether one has come that the tap would accept with the key that it has now."""
        return any(CanaryIds(self.tap.key).redeem(one, time.time()) for one in self._canary_ids[-50:])
