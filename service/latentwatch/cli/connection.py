"""Calling a running monitor over gRPC, with the tap's own settings."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field, SecretStr

from latentwatch.address import DEFAULT_LISTEN
from latentwatch.cli.options import Options
from latentwatch.errors import InputError

if TYPE_CHECKING:
    from latentwatch.wire.client import MonitorClient


class ConnectionOptions(Options):
    target: str | None = Field(None, description="The monitor's gRPC address; by default that of `--listen`.")
    listen: str = Field(DEFAULT_LISTEN, description="As given to `serve`, so that this works in the monitor's pod.")
    token: SecretStr = Field(SecretStr(""), description="The monitor's bearer token.")
    target_ca: Path | None = Field(None, description="The CA certificate that signed the monitor's. Turns TLS on.")
    target_cert: Path | None = Field(None, description="A client certificate, for mutual TLS.")
    target_key: Path | None = Field(None, description="Its private key.")


@contextmanager
def connect(options: ConnectionOptions) -> Iterator[MonitorClient]:
    """A call that fails inside the block becomes one sentence."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    import grpc

    from latentwatch.address import parse_address
    from latentwatch.wire.client import Credentials, MonitorClient

    address = parse_address(options.target or options.listen)
    token = options.token.get_secret_value().strip()
    try:
        credentials = Credentials(token, options.target_ca, options.target_cert, options.target_key)
        with closing(MonitorClient(str(address), credentials)) as client:
            yield client
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error
    except grpc.RpcError as error:
        if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
            cause = (error.details() or "").rpartition(": ")[2]
            raise InputError(f"No monitor answers at {address} ({cause}).") from error
        raise InputError(error.details() or str(error.code())) from error
