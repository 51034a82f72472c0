"""A real Server in the test's own process."""

from contextlib import closing, contextmanager
from dataclasses import dataclass

from latentwatch.baseline.file import save_baseline
from latentwatch.net.web import fetch_json
from latentwatch.server.app import Server
from latentwatch.settings import ServerSettings
from latentwatch.wire.client import MonitorClient, batches
from tests.support.programs import samples, wait_for
from tests.support.synthetic import baseline


@dataclass
class Running:
    server: Server
    client: MonitorClient

    @property
    def http(self):
        return str(self.server.http.address)

    @property
    def target(self):
        return self.server.status.listen

    def send(self, observations, report=None):
        """Returns once the monitor has taken them in."""
        responses = [self.client.observe(batch, report, 30) for batch in list(batches(observations)) or [[]]]
        for _ in range(2):
            wait_for(lambda seen=self.server.ingest.reading: self.server.ingest.reading is not seen)
        return responses[-1]

    def status(self):
        return fetch_json(f"http://{self.http}/api/v1/status")

    def total(self, name, **labels):
        return sum(sample.value for sample in samples(self.http, name, **labels))


@contextmanager
def serving(folder, watching=False, credentials=None, **settings):
    if watching:
        save_baseline(baseline(), folder / "given.safetensors")
        settings["baseline"] = str(folder / "given.safetensors")
    defaults = {"listen": f"unix://{folder}/socket", "http": "127.0.0.1:0", "state_dir": folder / "state"}
    defaults["find_vllm"] = False
    with (
        closing(Server(ServerSettings(**defaults | settings))) as server,
        closing(MonitorClient(server.status.listen, credentials)) as client,
    ):
        yield Running(server, client)
