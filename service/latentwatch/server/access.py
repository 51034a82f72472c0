"""The monitor's token, certificates and key to vLLM, kept in step with their files."""

from __future__ import annotations

import hmac
import math
import time

import grpc
import structlog

from latentwatch.errors import InputError
from latentwatch.net.address import TcpAddress, parse_address
from latentwatch.net.credentials import READ_EVERY, Tls, tls_files, token_file
from latentwatch.server.status import ServerStatus
from latentwatch.settings import ServerSettings

log = structlog.get_logger()

OLD_TOKEN_SECONDS = 600.0  # for which a replaced token still works; each kubelet takes a minute or two to sync a Secret


class Access:
    """Making one raises InputError unless the monitor would be safe to start. After that, a bad file only shows."""

    def __init__(self, settings: ServerSettings, status: ServerStatus) -> None:
        if (settings.tls_cert or settings.tls_key or settings.tls_client_ca) and not (
            settings.tls_cert and settings.tls_key
        ):
            raise InputError("TLS needs both --tls-cert and --tls-key.")
        self._settings, self._status = settings, status
        self._tls = tls_files(settings.tls_client_ca, settings.tls_key, settings.tls_cert)
        self._token_file = token_file(settings.token_file)
        self._key_file = token_file(settings.canary_api_key_file)
        self._token = self._token_file.value or settings.token.get_secret_value()
        self._replaced: dict[str, float] = {}  # tokens, and until when they work
        if error := self._tls.error or ("" if self._token else self._token_file.error):
            raise InputError(error)
        if not (self._token.isascii() and self._token.isprintable()):
            raise InputError("The token must be printable ASCII.")
        address = parse_address(settings.listen)
        is_open = isinstance(address, TcpAddress) and not address.is_loopback
        if is_open and not (self._token or settings.tls_client_ca or settings.allow_unauthenticated):
            raise InputError(
                f"Anyone who reaches {address} could feed the monitor: "
                "set LATENTWATCH_TOKEN or --tls-client-ca, or pass --allow-unauthenticated."
            )
        self._show()

    @property
    def has_token(self) -> bool:
        return bool(self._token)

    @property
    def canary_api_key(self) -> str:
        return self._key_file.value or self._settings.canary_api_key.get_secret_value()

    def admits(self, authorization: str) -> bool:
        now, tokens = time.monotonic(), {**self._replaced, self._token: math.inf}
        working = (f"Bearer {token}".encode() for token, until in tokens.items() if now < until)
        return not self._token or any(hmac.compare_digest(authorization.encode(), one) for one in working)

    def server_credentials(self) -> grpc.ServerCredentials | None:
        """Makes credentials that give each new connection the latest certificate and client CA."""
        if not (served := self._tls.value):
            return None

        def if_renewed() -> grpc.ServerCertificateConfiguration | None:
            nonlocal served
            before, served = served, self._tls.value
            return _configuration(served) if served and served is not before else None

        return grpc.dynamic_ssl_server_credentials(_configuration(served), if_renewed, bool(served.ca))  # type: ignore[arg-type]

    def refresh(self) -> float:
        """Reads the files again, and returns the seconds until it should do so next."""
        for name, files in (("tls", self._tls), ("token", self._token_file), ("canary_api_key", self._key_file)):
            if files.refresh():
                log.info("credentials_reloaded", file=name)
        if (token := self._token_file.value) and token != self._token:
            now = time.monotonic()
            working = {old: until for old, until in self._replaced.items() if now < until}
            self._replaced = working | {self._token: now + OLD_TOKEN_SECONDS}
            self._token = token
        self._show()
        return READ_EVERY

    def _show(self) -> None:
        errors = {"tls": self._tls.error, "token": self._token_file.error, "canary_api_key": self._key_file.error}
        for name, error in errors.items():
            if error and error != self._status.credential_errors.get(name):
                log.warning("credentials_not_reloaded", file=name, cause=error)
        self._status.credential_errors = errors


def _configuration(tls: Tls) -> grpc.ServerCertificateConfiguration:
    assert tls.key and tls.cert
    return grpc.ssl_server_certificate_configuration([(tls.key, tls.cert)], tls.ca)
