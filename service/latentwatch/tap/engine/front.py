"""Finds the address of the HTTP server before this engine. Only the command line has it, which workers inherit."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from latentwatch.net.address import TcpAddress

_LOOPBACK = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}


class Front(NamedTuple):
    url: str = ""  # as seen from this machine; empty where it is unknown, or not plain HTTP
    own_port: int = 0  # where each engine has one


def find_front(command: Sequence[str], engine: str) -> Front:
    words = [part for word in command for part in (word.split("=", 1) if word.startswith("--") else [word])]
    flags = {flag.replace("_", "-"): value for flag, value in pairwise([*words, ""]) if flag.startswith("-")}
    serves = "serve" in words[1:2] or "".join(words[:1]).endswith("api_server.py")
    if (
        not serves
        or flags.keys() & {"--uds", "--grpc", "--ssl-certfile"}
        or ("--config" in flags and "--port" not in flags)
    ):
        return Front()

    def value(*names: str, default: str = "") -> str:
        return next((flags[name] for name in names if name in flags), default)

    host = value("--data-parallel-address", "-dpa", "--master-addr") if "--headless" in flags else value("--host")
    has_own = bool(flags.keys() & {"--data-parallel-multi-port-external-lb", "-dpm"})
    try:
        port = int(value("--port", default="8000"))
        if has_own:
            first = int(value("--node-rank", "-r", default="0")) * int(
                value("--data-parallel-size-local", "-dpl", default="0")
            )
            port += int(engine) - int(value("--data-parallel-start-rank", "-dpr", default=str(first)))
    except ValueError:
        return Front()
    return (
        Front(f"http://{TcpAddress(_LOOPBACK.get(host, host), port)}", port * has_own) if 0 < port < 2**16 else Front()
    )
