"""Tokens and certificates that follow their files, so that renewing them needs no restart."""

from __future__ import annotations

import ssl
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from latentwatch.errors import InputError

READ_EVERY = 2.0  # seconds
MAX_FILE_BYTES = 2**22
MAX_TOKEN = 4096  # characters; gRPC refuses headers of twice that
Value = TypeVar("Value")
_Contents = tuple[bytes | None, ...]


class Tls(NamedTuple):
    ca: bytes | None
    key: bytes | None
    cert: bytes | None


class Reloading(Generic[Value]):
    """Holds what some files said when they were last usable. `error` says why they are not usable now."""

    def __init__(self, paths: Sequence[Path | None], parse: Callable[[_Contents], Value]) -> None:
        self.value: Value | None = None
        self.error = ""
        self._paths = paths
        self._parse = parse
        self._taken: _Contents = (None,) * len(paths)
        self._seen: _Contents = self._taken
        self.refresh()

    def refresh(self) -> bool:
        """Tells whether there is a new value. A change counts once it is read twice, since it may be half written."""
        try:
            before, self._seen = self._seen, self._read()
            if self._seen == self._taken:
                self.error = ""
                return False
            if self._seen != before and self.value is not None:
                return False
            value = self._parse(self._seen)
            if self._read() != self._seen:  # OpenSSL reads the files for itself, and may have checked other bytes
                raise InputError(f"{_names(self._paths)} changed while being read.")
        except InputError as error:
            self.error = str(error)
            return False
        self.value, self.error, self._taken = value, "", self._seen
        return True

    def _read(self) -> _Contents:
        return tuple(_read(path) if path else None for path in self._paths)


def token_file(path: Path | None) -> Reloading[str]:
    def parse(contents: _Contents) -> str:
        token = (contents[0] or b"").decode("utf-8-sig", errors="replace").strip()
        if not (0 < len(token) <= MAX_TOKEN and token.isascii() and token.isprintable()):
            raise InputError(f"{path} must hold one line of 1 to {MAX_TOKEN} printable ASCII characters.")
        return token

    return Reloading([path], parse)


def tls_files(ca: Path | None, key: Path | None, cert: Path | None) -> Reloading[Tls]:
    def parse(contents: _Contents) -> Tls:
        if bool(key) != bool(cert):
            raise InputError(f"{key or cert} needs its other half: TLS takes a certificate and its key together.")
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)  # gRPC would only fail each connection
            if cert:
                context.load_cert_chain(cert, key, password="")
            if ca:
                context.load_verify_locations(ca)
        except OSError as error:
            raise InputError(f"Cannot use the TLS files {_names((cert, key, ca))}: {error.strerror}.") from error
        return Tls(*contents)

    return Reloading([ca, key, cert], parse)


def _read(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():  # a pipe would block
            raise InputError(f"Cannot read {path}: it is not a regular file.")
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"Cannot read {path}: it is larger than {MAX_FILE_BYTES} bytes.")
    return content


def _names(paths: Sequence[Path | None]) -> str:
    return ", ".join(str(path) for path in paths if path)
