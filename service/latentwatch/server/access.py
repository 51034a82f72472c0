"""Who may do what: the monitor's tokens, certificates and key to vLLM, kept in step with their files.

The taps' token sends samples. The read token reads the page and the routes. The operator's token does both, and alone
changes anything or reads keywords and states.
"""

from __future__ import annotations

import base64
import hmac
import math
import time
from datetime import UTC, datetime, timedelta

import grpc
import structlog
from cryptography import x509

from latentwatch.errors import InputError
from latentwatch.net.address import TcpAddress, parse_address
from latentwatch.net.credentials import READ_EVERY, Reloading, Tls, tls_files, token_file
from latentwatch.net.peers import is_own_user
from latentwatch.net.secrets import OPERATOR_TOKEN, READ_TOKEN, STATE_KEY, Secret
from latentwatch.server.status import ServerStatus
from latentwatch.settings import ServerSettings

log = structlog.get_logger()

EXPIRY_WARNING = timedelta(days=14)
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
        self._reader = Secret(READ_TOKEN, settings.secrets_dir, settings.read_token.get_secret_value())
        self._operator = Secret(OPERATOR_TOKEN, settings.secrets_dir, settings.operator_token.get_secret_value())
        self._state_key = Secret(STATE_KEY, settings.secrets_dir)
        tokens = [token for token in (self._token, self._reader.value, self._operator.value) if token]
        if not all(token.isascii() and token.isprintable() for token in tokens):
            raise InputError("A token must be printable ASCII.")
        if len(set(tokens)) < len(tokens):
            raise InputError("The taps' token, the read token and the operator's token must all differ.")
        if error := self._reader.error or self._operator.error or self._state_key.error:
            raise InputError(error)
        # By the address and not by the caller, since a mesh's proxy or a forwarded port calls from loopback.
        is_local = TcpAddress.parse(settings.http).is_loopback and not settings.read_token.get_secret_value()
        self._is_page_open = is_local or settings.public_page
        address = parse_address(settings.listen)
        is_open = isinstance(address, TcpAddress) and not address.is_loopback
        if is_open and not (self._token or settings.tls_client_ca or settings.allow_unauthenticated):
            raise InputError(
                f"Anyone who reaches {address} could feed the monitor: "
                "set LATENTWATCH_TOKEN or --tls-client-ca, or pass --allow-unauthenticated."
            )
        is_guarded = self._token or settings.tls_client_ca or settings.allow_unauthenticated
        self._checks_user = isinstance(address, TcpAddress) and not is_guarded
        self.port = 0  # that taps connect to, once it is known
        # Whoever reaches such a socket is the monitor's user, and could read the operator's token anyway.
        self._is_own_socket = not isinstance(address, TcpAddress) and settings.socket_mode.endswith("00")
        self._show()

    def make_secrets(self) -> None:
        for secret in (self._reader, self._operator, self._state_key):
            secret.made()
        self._show()

    @property
    def canary_api_key(self) -> str:
        return self._key_file.value or self._settings.canary_api_key.get_secret_value()

    def may_send(self, authorization: str) -> bool:
        now, tokens = time.monotonic(), {**self._replaced, self._token: math.inf}
        working = (token for token, until in tokens.items() if now < until)
        return not self._token or _carries(authorization, self._operator.value, *working)

    def is_stranger(self, peer: str) -> bool:
        """Tells whether a caller on loopback is another user, where no token could. `peer` is as gRPC gives it."""
        return self._checks_user and not is_own_user(int(peer.rpartition(":")[2]), self.port)

    def may_read(self, authorization: str) -> bool:
        return self._is_page_open or _carries(authorization, self._reader.value, self._operator.value)

    def is_operator(self, authorization: str) -> bool:
        """Takes the value of an Authorization header, such as `Bearer TOKEN`."""
        return _carries(authorization, self._operator.value)

    def may_operate_over_grpc(self, authorization: str) -> bool:
        return self.is_operator(authorization) or (self._is_own_socket and not self._token)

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
        for name, files in self._files().items():
            if files.refresh():
                log.info("credentials_reloaded", file=name)
        if (token := self._token_file.value) and token != self._token:
            now = time.monotonic()
            working = {old: until for old, until in self._replaced.items() if now < until}
            self._replaced = working | {self._token: now + OLD_TOKEN_SECONDS}
            self._token = token
        self._show()
        return READ_EVERY

    def _files(self) -> dict[str, Reloading[Tls] | Reloading[str] | Secret]:
        return {
            "tls": self._tls,
            "token": self._token_file,
            "canary_api_key": self._key_file,
            "read_token": self._reader,
            "operator_token": self._operator,
            "state_key": self._state_key,
        }

    def _show(self) -> None:
        errors = {name: files.error for name, files in self._files().items()}
        for name, error in errors.items():
            if error and error != self._status.credential_errors.get(name):
                log.warning("credentials_not_reloaded", file=name, cause=error)
        self._status.credential_errors = errors
        self._status.certificate_warning = _expiry(tls) if (tls := self._tls.value) else ""


def _expiry(tls: Tls) -> str:
    """Warns of the chain's first end, or of the clients' last CA's. A short-lived one is renewed late, and may be."""

    def due(one: x509.Certificate) -> datetime:
        return one.not_valid_after_utc - min(EXPIRY_WARNING, (one.not_valid_after_utc - one.not_valid_before_utc) / 5)

    chain, authorities = (x509.load_pem_x509_certificates(pem) if pem else [] for pem in (tls.cert, tls.ca))
    first = min([*chain, *sorted(authorities, key=due)[-1:]], key=due)
    if datetime.now(UTC) < due(first):
        return ""
    return f"The certificate {first.subject.rfc4514_string()!r} ends at {first.not_valid_after_utc:%Y-%m-%d %H:%M} UTC."


def _carries(authorization: str, *tokens: str) -> bool:
    """Tells whether a header has one of the tokens: as a bearer's, or as the password that a browser asks for."""
    scheme, _, text = authorization.partition(" ")
    try:
        sent = {"bearer": text.encode, "basic": lambda: base64.b64decode(text).partition(b":")[2]}[scheme.lower()]()
    except (KeyError, ValueError):
        return False
    return any(hmac.compare_digest(sent, token.encode()) for token in tokens if token)


def _configuration(tls: Tls) -> grpc.ServerCertificateConfiguration:
    assert tls.key and tls.cert
    return grpc.ssl_server_certificate_configuration([(tls.key, tls.cert)], tls.ca)
