"""Reaching a running monitor: its status over HTTP, and gRPC with the tap's own settings."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from pydantic import Field, SecretStr

from latentwatch.cli.options import Options
from latentwatch.errors import InputError
from latentwatch.net.address import DEFAULT_HTTP, DEFAULT_LISTEN, TcpAddress, UnixAddress, parse_address
from latentwatch.net.secrets import OPERATOR_TOKEN, READ_TOKEN, Secret

if TYPE_CHECKING:
    from latentwatch.wire.client import MonitorClient


class HttpOptions(Options):
    http: str = Field(DEFAULT_HTTP, description="The monitor's HTTP address.")
    read_token: SecretStr = Field(SecretStr(""), description="The token that reads its page and routes.")
    operator_token: SecretStr = Field(SecretStr(""), description="The token that also changes it, and reads keywords.")
    secrets_dir: Path | None = Field(
        None, description="Where those two are, as for `serve`. A monitor on this machine needs none of the three."
    )

    def secret(self, name: str, address: TcpAddress | UnixAddress | None) -> str:
        """Finds a token. One that a monitor on this machine has made for itself is sent to no other machine."""
        given = (self.read_token if name == READ_TOKEN else self.operator_token).get_secret_value().strip()
        is_here = isinstance(address, UnixAddress) or (address and (address.is_loopback or address.is_wildcard))
        return Secret(name, self.secrets_dir, given).value if is_here or self.secrets_dir else given


class ConnectionOptions(HttpOptions):
    target: str | None = Field(None, description="The monitor's gRPC address; by default `--listen`.")
    listen: str | None = Field(None, description="As given to `serve`. By default, the monitor at `--http` is asked.")
    token: SecretStr = Field(SecretStr(""), description="The taps' token, which `doctor` tries.")
    token_file: Path | None = Field(None, description="A file with that token, which wins over `--token`.")
    target_ca: Path | None = Field(None, description="The CA certificate that signed the monitor's. Turns TLS on.")
    target_cert: Path | None = Field(None, description="A client certificate, for mutual TLS.")
    target_key: Path | None = Field(None, description="Its private key.")


def fetch_route(options: HttpOptions, path: str) -> Any:
    """Gives a route's JSON."""
    from latentwatch.net.web import HttpError, fetch_json, is_url

    if is_url(options.http):
        server, address = options.http.rstrip("/"), None
        with suppress(ValueError):
            address = TcpAddress(urlsplit(server).hostname or "", 0)
    else:
        address = TcpAddress.parse(options.http)
        server = f"http://{address.dialled}"
    given = (one.get_secret_value().strip() for one in (options.read_token, options.operator_token))
    token = next(filter(None, given), "") or options.secret(READ_TOKEN, address)
    try:
        return fetch_json(f"{server}{path}", headers={"Authorization": f"Bearer {token}"} if token else {})
    except HttpError as error:
        if error.status == 401:
            raise InputError(
                f"The monitor at {options.http} wants its read token. Set LATENTWATCH_READ_TOKEN to the text of its "
                "file read-token, or run the command where the monitor runs."
            ) from error
        raise


def fetch_status(options: HttpOptions) -> dict[str, Any]:
    reading, address = fetch_route(options, "/api/v1/status"), options.http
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
        if (listen := str(fetch_status(options).get("listen"))).startswith("unix:"):
            return listen
    return DEFAULT_LISTEN


@contextmanager
def connect(options: ConnectionOptions, as_tap: bool = False) -> Iterator[MonitorClient]:
    """A call that fails inside the block becomes one sentence."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    import grpc

    from latentwatch.wire.client import Credentials, MonitorClient

    address = parse_address(find_target(options))
    address = address.dialled if isinstance(address, TcpAddress) else address
    token, file = options.token.get_secret_value().strip(), options.token_file
    if not as_tap and (operators := options.secret(OPERATOR_TOKEN, address)):
        token, file = operators, None
    try:
        credentials = Credentials(token, options.target_ca, options.target_cert, options.target_key, file)
        with closing(MonitorClient(str(address), credentials)) as client:
            yield client
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error
    except grpc.RpcError as error:
        if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
            cause = (error.details() or "").rpartition(": ")[2]
            raise InputError(f"No monitor answers at {address} ({cause}).") from error
        raise InputError(error.details() or str(error.code())) from error
