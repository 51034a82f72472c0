"""`latentwatch supervise`: a first process that keeps its container running, whatever the monitor does.

A container that exits makes its whole pod unready, and so would take the model out of service. This module therefore
uses the standard library alone, and no setting can stop it.
"""

from __future__ import annotations

import json
import os
import re
import resource
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from itertools import pairwise
from pathlib import Path

from latentwatch.errors import InputError
from latentwatch.net.address import DEFAULT_HTTP, TcpAddress
from latentwatch.net.http_server import GetServer, HttpRequest, Response
from latentwatch.util.backoff import Backoff

RESTARTS_VARIABLE = "SUPERVISOR_RESTARTS"
MEMORY_VARIABLE = "LATENTWATCH_MEMORY_LIMIT"
RESERVE = 64 * 2**20  # bytes of the container's limit for this process, the kernel's share and a `status` command
# Each BLAS thread and malloc arena reserves memory that counts against the limit, and their number is the node's. A
# baseline's and a window's large arrays are mapped by themselves, so that freeing one leaves no hole in the heap.
FRUGAL = {
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(15 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(64 * 2**20),
}
THREAD_STACK = 2 * 2**20
FIRST_PAUSE, LONGEST_PAUSE = 1.0, 60.0
STEADY_AFTER = 600.0  # seconds of running, after which a crash counts as the first
STOP_SECONDS = 10.0
CONFIG_BYTES = 2**16  # `serve` refuses a larger file of options
# The key `http` and its address, in YAML's block or flow style, with or without quotes.
_HTTP_KEY = re.compile(r"""(?:^|[{,])[ \t]*["']?http["']?[ \t]*:(?:\s+["']?|["'])([\w.:\[\]-]*:\d+)""", re.MULTILINE)


def supervise(arguments: Sequence[str]) -> int:
    """Runs `latentwatch serve` with these arguments until SIGTERM."""
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    restarts, backoff, memory = 0, Backoff(FIRST_PAUSE, LONGEST_PAUSE), _memory_for_the_child()
    while True:
        started = time.monotonic()
        try:
            status, last_line = _run(arguments, restarts, memory, stop)
        except (OSError, subprocess.SubprocessError) as error:
            status, last_line = 1, f"Cannot start the monitor: {error}"
        if stop.is_set():
            return 0
        cause = "bad_setting" if status == 2 else "memory" if "memory" in last_line.lower() else "crash"
        if time.monotonic() - started > STEADY_AFTER:
            backoff.reset()
        pause = backoff.fail()
        _log("monitor_down", cause=cause, exit_status=status, message=last_line, retry_in=pause)
        with _standing_in(_http_address(arguments), cause, last_line, restarts):
            if stop.wait(pause):
                return 0
        restarts += 1


def _run(arguments: Sequence[str], restarts: int, memory: int | None, stop: threading.Event) -> tuple[int, str]:
    """The child's exit status, and the last line that it wrote."""
    environment = {**FRUGAL, **os.environ, RESTARTS_VARIABLE: str(restarts)}
    command = [sys.executable, "-m", "latentwatch", "serve", *arguments]
    last_line = ""

    def relay() -> None:
        nonlocal last_line
        assert child.stderr
        for line in child.stderr:
            last_line = line.decode(errors="replace").strip()[:1000] or last_line
            with suppress(OSError):
                os.write(2, line)

    limit = partial(_limit_memory, memory) if memory else None
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, preexec_fn=limit) as child:
        reader = threading.Thread(target=relay)
        reader.start()
        while child.poll() is None and not stop.wait(0.2):
            pass
        child.terminate()
        with suppress(subprocess.TimeoutExpired):
            child.wait(STOP_SECONDS)
        child.kill()
        reader.join()
    return child.returncode, last_line


def _memory_for_the_child() -> int | None:
    text = os.environ.get(MEMORY_VARIABLE, "").strip()
    if text.isdecimal() and RESERVE < int(text[:20]) < 2**62:
        return int(text) - RESERVE
    if text:
        _log("memory_not_limited", message=f"{MEMORY_VARIABLE} must be a number of bytes above {RESERVE}.")
    return None


def _limit_memory(limit: int) -> None:
    """An allocation beyond this fails inside the child. At the container's own limit, the kernel would kill us all."""
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    resource.setrlimit(resource.RLIMIT_STACK, (THREAD_STACK, resource.getrlimit(resource.RLIMIT_STACK)[1]))


def _http_address(arguments: Sequence[str]) -> str:
    """Finds it as `serve` does: the flag, else the variable, else the file of options."""
    return _setting(arguments, "http") or _configured_http(_setting(arguments, "config")) or DEFAULT_HTTP


def _setting(arguments: Sequence[str], name: str) -> str:
    """Returns the flag's last value, or else the variable's."""
    words = [part for word in arguments for part in (word.split("=", 1) if word.startswith("--") else [word])]
    values = [value for flag, value in pairwise(words) if flag == f"--{name}"]
    return values[-1] if values else os.environ.get(f"LATENTWATCH_{name.upper()}", "")


def _configured_http(config: str) -> str:
    """Searches the file's text, and so finds the address even where a mistake elsewhere in it stops the monitor."""
    with suppress(OSError, ValueError):
        if Path(config).is_file():
            with Path(config).open(encoding="utf-8-sig", errors="replace") as file:
                text = re.sub(r"(?<!\S)#.*", "", file.read(CONFIG_BYTES))
            return ["", *_HTTP_KEY.findall(text)][-1]
    return ""


@contextmanager
def _standing_in(http: str, cause: str, message: str, restarts: int) -> Iterator[None]:
    """Answers on the monitor's HTTP port, so that Prometheus and `latentwatch status` learn why it is down."""
    metrics = (
        "# HELP latentwatch_supervisor_down The monitor is down.\n# TYPE latentwatch_supervisor_down gauge\n"
        f'latentwatch_supervisor_down{{cause="{cause}"}} 1\n'
        "# HELP latentwatch_restarts_total Restarts of the monitor.\n# TYPE latentwatch_restarts_total counter\n"
        f"latentwatch_restarts_total {restarts}\n"
    )
    if cause != "bad_setting":  # this asks for no token, and a log's last line may be about an incident
        message = "Its log has the cause."
    pages = {"/metrics": metrics, "/api/v1/status": json.dumps({"down": cause, "message": message})}

    def route(request: HttpRequest) -> Response:
        page = pages.get(request.path)
        body = (page or "the monitor is down\n").encode()
        return Response(200 if page else 503, body, "text/plain; version=0.0.4; charset=utf-8")

    with ExitStack() as stack:
        with suppress(InputError, OSError, ValueError, TypeError):  # the address may be at fault; the log has it
            server = GetServer(TcpAddress.parse(http), route, lambda error: _log("route_failed", message=str(error)))
            stack.callback(server.close)
        yield


def _log(event: str, **fields: object) -> None:
    line = json.dumps({**fields, "event": event, "level": "error", "timestamp": datetime.now(UTC).isoformat()})
    with suppress(OSError):
        os.write(2, f"{line}\n".encode())
