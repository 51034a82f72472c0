"""A `vllm serve` on loopback, started and stopped by us: for the demo, the tests and the benchmarks."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from latentwatch.errors import InputError
from latentwatch.net.web import HttpError, fetch, fetch_json
from latentwatch.prompts import Prompt, as_messages

LOCAL_ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",  # bound threads crawl on shared cores
}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class VllmServer:
    def __init__(
        self, model: str, arguments: Sequence[str], environment: Mapping[str, str], log: Path, port: int = 0
    ) -> None:
        port = port or free_port()
        self.model = model
        self.url = f"http://127.0.0.1:{port}"
        self.log = log
        self.headers: dict[str, str] = {}
        command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", model, "--host", "127.0.0.1"]
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                [*command, "--port", str(port), *arguments],
                env={**LOCAL_ENVIRONMENT, **os.environ, **environment},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def wait_until_ready(self, timeout: float = 600.0) -> None:
        deadline = time.monotonic() + timeout
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(HttpError):
                fetch(f"{self.url}/health")
                return
            time.sleep(0.5)
        errors = [line for line in self.log.read_text(errors="replace").splitlines() if "Error" in line]
        raise InputError(f"vLLM did not start: {errors[0] if errors else 'it gave no reason'}")

    def chat(self, prompt: Prompt, **sampling: Any) -> Any:
        body = {"model": self.model, "messages": as_messages(prompt), **sampling}
        return fetch_json(f"{self.url}/v1/chat/completions", body, self.headers, timeout=300.0)

    def close(self) -> None:
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(15.0)
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)  # its workers, should any be left
        self.process.wait()
