"""Reaching a running monitor: its status over HTTP, and gRPC with the tap's own settings."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field, SecretStr

from latentwatch.cli.options import Options
from latentwatch.errors import InputError
from latentwatch.net.address import DEFAULT_HTTP, DEFAULT_LISTEN, TcpAddress, parse_address

if TYPE_CHECKING:
    from latentwatch.wire.client import MonitorClient


class HttpOptions(Options):
    http: str = Field(DEFAULT_HTTP, description="The monitor's HTTP address.")


class ConnectionOptions(HttpOptions):
    target: str | None = Field(None, description="The monitor's gRPC address; by default `--listen`.")
    listen: str | None = Field(None, description="As given to `serve`. By default, the monitor at `--http` is asked.")
    token: SecretStr = Field(SecretStr(""), description="The monitor's bearer token.")
    token_file: Path | None = Field(None, description="A file with that token, which wins over `--token`.")
    target_ca: Path | None = Field(None, description="The CA certificate that signed the monitor's. Turns TLS on.")
    target_cert: Path | None = Field(None, description="A client certificate, for mutual TLS.")
    target_key: Path | None = Field(None, description="Its private key.")


def base_url(address: str) -> str:
    from latentwatch.net.web import is_url

    return address.rstrip("/") if is_url(address) else f"http://{TcpAddress.parse(address).dialled}"


def fetch_status(address: str) -> dict[str, Any]:
    from latentwatch.net.web import fetch_json

    reading = fetch_json(f"{base_url(address)}/api/v1/status")
    if isinstance(reading, dict) and "down" in reading:
        raise InputError(f"The monitor is down ({reading['down']}), and will be restarted: {reading.get('message')}")
    if not isinstance(reading, dict) or not {"streams", "taps"} <= reading.keys():
        raise InputError(f"What answers at {address} is not a latentwatch monitor.")
    if "incidents" not in reading:
        raise InputError(f"The monitor at {address} is of release 0.1.0. Upgrade it, or run the command in its pod.")
    return reading


def find_target(options: ConnectionOptions) -> str:
    """From the status, only a socket is taken: an answer over HTTP must not send the token to another host."""
    if given := options.target or options.listen:
        return given
    with suppress(InputError):
        if (listen := str(fetch_status(options.http).get("listen"))).startswith("unix:"):
            return listen
    return DEFAULT_LISTEN


@contextmanager
def connect(options: ConnectionOptions) -> Iterator[MonitorClient]:
    """A call that fails inside the block becomes one sentence."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    import grpc

    from latentwatch.wire.client import Credentials, MonitorClient

    address = parse_address(find_target(options))
    address = address.dialled if isinstance(address, TcpAddress) else address
    token = options.token.get_secret_value().strip()
    try:
        credentials = Credentials(token, options.target_ca, options.target_cert, options.target_key, options.token_file)
        with closing(MonitorClient(str(address), credentials)) as client:
            yield client
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error
    except grpc.RpcError as error:
        if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
            cause = (error.details() or "").rpartition(": ")[2]
            raise InputError(f"No monitor answers at {address} ({cause}).") from error
        raise InputError(error.details() or str(error.code())) from error
