"""A stand-in for vLLM and its tap: it answers chats on loopback, and sends made-up states to a monitor."""

import json
import threading
import time
import zlib
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import numpy as np

from latentwatch.observation import Observation, Source
from latentwatch.signatures.examples import FEWEST_BUILT_IN, built_in_examples
from latentwatch.signatures.fitting import example_state, fit_signatures
from latentwatch.v1 import monitor_pb2 as pb
from latentwatch.wire import codec
from latentwatch.wire.canary_ids import CanaryIds
from latentwatch.wire.client import MonitorClient
from tests.support.synthetic import LAYOUT, MEAN, STREAM, traffic

LOST = "lost"


@cache
def signatures():
    """Gives signatures that fit the made-up stream, and that tell nothing from anything."""
    examples = built_in_examples(FEWEST_BUILT_IN)
    return fit_signatures(STREAM, LAYOUT, examples, [example_state(seen) for seen in traffic(len(examples), seed=77)])


class Tapped:
    """`fault` takes a request's body, and gives an HTTP status, LOST for states that never arrive, or nothing."""

    def __init__(self, client, fault):
        self.client, self.fault, self.stream, self.layout = client, fault, STREAM, LAYOUT
        self.url, self.ids = "", None
        self.scans, self.directions = False, ""  # a tap of 0.2.0 sends no tails, and takes no directions
        self.examples, self.times = [], []  # of the requests whose ids name an example

    def send(self, observations=()):
        report = pb.TapReport(model=self.stream.model, mode="full", source=pb.Source(pod="pod-a", engine="0"))
        if self.scans:
            layout = codec.encode_layout(self.layout)
            report.MergeFrom(pb.TapReport(revision=self.stream.revision, layout=layout, directions=self.directions))
        with suppress(grpc.RpcError):
            response = self.client.observe(observations, report, 10)
            key = response.canary_key
            self.directions = response.directions.id if response.HasField("directions") else self.directions
            if not (self.ids and self.ids.key == key):
                self.ids = CanaryIds(key)

    def answer(self, request_id, body):
        if is_example := ".example_" in request_id:
            self.examples.append(body)
            self.times.append(time.monotonic())
        fault = is_example and self.fault(body)
        if not fault:
            rng = np.random.default_rng(zlib.crc32(json.dumps(body.get("messages") or body["prompt"]).encode()))
            states = (MEAN[:1] + rng.normal(size=MEAN[:1].shape)).astype("f4")
            seen = Observation(self.stream, self.layout, states, np.ones(1, "f4"), Source("pod-a"), time=time.time())
            name = self.ids.redeem(request_id, time.time()) if self.ids else ""
            tail = rng.standard_normal((31, *states.shape[1:]), np.float32) if self.scans and is_example else None
            self.send([replace(seen, request_id=f"chatcmpl-{request_id}", canary=name, tail=tail)])
        return fault if fault and fault != LOST else 200


@contextmanager
def tapped(folder, fault=lambda body: None):
    """Its tap sends to the socket that `serving(folder)` listens on."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.reply(200, {"data": [{"id": vllm.stream.model}]})

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.reply(vllm.answer(self.headers["X-Request-Id"], body), {})

        def reply(self, status, body):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    def beat():
        while not stopping.wait(0.1):
            vllm.send()

    stopping, heart = threading.Event(), threading.Thread(target=beat, daemon=True)
    with (
        closing(MonitorClient(f"unix://{folder}/socket")) as client,
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server,
    ):
        vllm = Tapped(client, fault)
        vllm.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        heart.start()
        try:
            yield vllm
        finally:
            stopping.set()
            heart.join()
            server.shutdown()
