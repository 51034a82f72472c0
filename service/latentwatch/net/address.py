"""Where a monitor listens: `unix:///PATH` or `HOST:PORT`."""

from __future__ import annotations

import ipaddress
import os
import re
import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from latentwatch.errors import InputError

DEFAULT_LISTEN = "127.0.0.1:9470"
DEFAULT_HTTP = "127.0.0.1:9471"
EVERYWHERE = "::"  # every address of both families, or of the one that the host has
BACKLOG = 1024
MAX_SOCKET_PATH = 103  # bytes; sun_path is 108 on Linux and 104 on macOS


@dataclass(frozen=True)
class TcpAddress:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> TcpAddress:
        match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]*)):([0-9]{1,5})", text.strip())
        if not match or int(match[3]) > 65535:
            raise InputError(f"{text!r} is not an address of the form HOST:PORT.")
        return cls(match[1] or match[2] or EVERYWHERE, int(match[3]))

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    @property
    def is_wildcard(self) -> bool:
        return self.host in ("0.0.0.0", EVERYWHERE)

    @property
    def dialled(self) -> TcpAddress:
        """Where a caller on the same host finds a server that listens here."""
        if self.host != EVERYWHERE:
            return self
        with suppress(OSError), socket.create_server(("127.0.0.1", 0)):  # `localhost` may lack either address
            return TcpAddress("127.0.0.1", self.port)
        return TcpAddress("::1", self.port)

    def listen(self, purpose: str) -> socket.socket:
        """Opens a listening socket. `purpose` completes the sentence "Cannot ... on ADDRESS"."""
        try:
            if self.host == EVERYWHERE and socket.has_dualstack_ipv6():
                return socket.create_server(
                    ("", self.port), family=socket.AF_INET6, backlog=BACKLOG, dualstack_ipv6=True
                )
            host = "0.0.0.0" if self.host == EVERYWHERE else self.host
            family, *_, address = min(socket.getaddrinfo(host, self.port, type=socket.SOCK_STREAM))  # IPv4 first
            return socket.create_server(address, family=family, backlog=BACKLOG)
        except (OSError, UnicodeError) as error:
            cause = str(getattr(error, "strerror", error)).partition(" (")[0]
            raise InputError(f"Cannot {purpose} on {self}: {cause}.") from error

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class UnixAddress:
    path: Path

    def __str__(self) -> str:
        return f"unix://{self.path}"


def parse_address(text: str) -> TcpAddress | UnixAddress:
    text = text.strip()
    if not text.startswith(("unix:", "/")):
        return TcpAddress.parse(text)
    if not text.startswith("unix:///"):
        raise InputError(f"{text!r} is not an address of the form unix:///PATH (with three slashes).")
    path = Path(text.removeprefix("unix://"))
    if len(os.fsencode(path)) > MAX_SOCKET_PATH:
        raise InputError(f"The socket path {path} is longer than the {MAX_SOCKET_PATH} bytes that a socket allows.")
    return UnixAddress(path)
