"""The few HTTP calls that latentwatch makes. A time-out is a deadline for the whole call.

They use httpx's transport without its client, which would log each URL with its signature. So proxy variables are
ignored too, as suits servers that are the monitor's neighbours. So are redirects, which would carry the API key to
another host.
"""

from __future__ import annotations

import io
import json
import socket
import ssl
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import closing, suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import httpx

from latentwatch.errors import InputError

TRANSFER_SECONDS = 60.0  # for a whole baseline; more suits a slower link, and leaves a stalled one unreported longer
MAX_DETAIL_BYTES = 2000
HEADER_ENCODING = "latin-1"  # any ETag goes back as it came
PIECE_BYTES = 2**20  # of a body; httpx copies what is left of a piece after each write


class HttpError(InputError):
    def __init__(self, message: str, status: int | None = None, detail: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.detail = detail  # the start of the answer; it may quote a prompt, so it is kept out of the message


class Answer(NamedTuple):
    status: int
    reason: str
    tag: str
    content_type: str
    content: bytes


def is_url(text: str) -> bool:
    return text.startswith(("http://", "https://"))


def shown(url: str) -> str:
    """Without the password or signature that it may carry."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def fetch(
    url: str, body: Any = None, headers: Mapping[str, str] | None = None, timeout: float = 10.0, limit: int = 2**25
) -> bytes:
    """GET, or with a body POST it as JSON."""
    method, data = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
    return _call(method, url, data, {"Content-Type": "application/json", **(headers or {})}, timeout, limit)[0]


def fetch_if_changed(url: str, tag: str, limit: int) -> tuple[bytes, str] | None:
    """The content and its ETag, or None while that is still `tag`."""
    try:
        return _call("GET", url, None, {"If-None-Match": tag} if tag else {}, TRANSFER_SECONDS, limit)
    except HttpError as error:
        if error.status != 304:
            raise
        return None


def fetch_answer(
    url: str, timeout: float, limit: int = 2**25, headers: Mapping[str, str] | None = None, body: bytes | None = None
) -> Answer:
    """GET, or with a body POST, and the whole answer whatever its status."""
    return _exchange("GET" if body is None else "POST", url, body, dict(headers or {}), timeout, limit, limit)


def upload(url: str, data: bytes) -> None:
    _call("PUT", url, data, {"Content-Type": "application/octet-stream"}, TRANSFER_SECONDS, limit=2**20)


def fetch_json(url: str, body: Any = None, headers: Mapping[str, str] | None = None, timeout: float = 10.0) -> Any:
    try:
        return json.loads(fetch(url, body, headers, timeout))
    except (ValueError, RecursionError) as error:
        raise HttpError(f"{shown(url)} did not answer with JSON.") from error


def _call(
    method: str, url: str, data: bytes | None, headers: dict[str, str], timeout: float, limit: int
) -> tuple[bytes, str]:
    answer = _exchange(method, url, data, headers, timeout, limit, MAX_DETAIL_BYTES)
    if answer.status // 100 != 2:
        detail = answer.content.decode(errors="replace")
        raise HttpError(f"{shown(url)} answered {answer.status} {answer.reason}.", answer.status, detail)
    return answer.content, answer.tag


def _exchange(
    method: str, url: str, data: bytes | None, headers: dict[str, str], timeout: float, limit: int, detail: int
) -> Answer:
    """Reads up to `limit` bytes of a success, and `detail` bytes of any other answer."""
    if not is_url(url):
        raise HttpError(f"{url!r} is not a URL that starts with http:// or https://.")
    try:
        answer = _Exchange(_request(method, url, data, headers), limit, detail).run(timeout)
    except (TimeoutError, httpx.TimeoutException):
        raise HttpError(f"Cannot reach {shown(url)}: timed out after {timeout:g} s.") from TimeoutError()
    except (OSError, httpx.NetworkError, httpx.RemoteProtocolError) as error:
        raise HttpError(f"Cannot reach {shown(url)}: {str(error).rstrip('.')}.") from error
    except (ValueError, OverflowError, httpx.InvalidURL, httpx.TransportError):  # these may quote the key
        raise HttpError("A URL or an API key has characters that HTTP does not allow.") from None
    if answer.status // 100 == 2 and len(answer.content) > limit:
        raise HttpError(f"{shown(url)} sent more than the limit of {limit} bytes.")
    return answer


def _request(method: str, url: str, data: bytes | None, headers: dict[str, str]) -> httpx.Request:
    target = httpx.URL(url.strip())
    if target.userinfo:
        raise HttpError(f"Cannot reach {shown(url)}: a user name or a password in the URL is not supported.")
    sent = httpx.Headers({"User-Agent": "latentwatch", "Accept-Encoding": "identity", **headers}, HEADER_ENCODING)
    if data is None:
        return httpx.Request(method, target, headers=sent)
    sent["Content-Length"] = str(len(data))
    pieces = (data[start : start + PIECE_BYTES] for start in range(0, len(data), PIECE_BYTES))
    return httpx.Request(method, target, headers=sent, content=pieces)


class _Exchange:
    """One request and its answer, on a thread that the caller can give up on.

    httpx's own time-outs start again with every byte, and the look-up of a name has none.
    """

    def __init__(self, request: httpx.Request, limit: int, detail: int) -> None:
        self._request, self._limit, self._detail = request, limit, detail
        self._socket: socket.socket | None = None
        self._given_up = False
        self._answer: Future[Answer] = Future()

    def run(self, timeout: float) -> Answer:
        self._request.extensions = {"timeout": httpx.Timeout(timeout).as_dict(), "trace": self._keep_socket}
        threading.Thread(target=self._talk, name="web", daemon=True).start()
        try:
            return self._answer.result(timeout)
        finally:
            self._given_up = True
            if self._socket and not self._answer.done():
                with suppress(OSError):
                    socket.socket.shutdown(self._socket, socket.SHUT_RDWR)  # beneath TLS; it ends the thread's wait

    def _keep_socket(self, event: str, details: dict[str, Any]) -> None:
        if event in ("connection.connect_tcp.complete", "connection.start_tls.complete"):
            self._socket = connected = details["return_value"].get_extra_info("socket")
            if self._given_up:
                connected.close()  # so that the request is never sent

    def _talk(self) -> None:
        try:
            # The system's authorities, where httpx would bring its own. Loading them is slow, so only TLS does.
            is_tls = self._request.url.scheme == "https"
            trusted = ssl.create_default_context() if is_tls else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            with (
                httpx.HTTPTransport(verify=trusted) as transport,
                closing(transport.handle_request(self._request)) as response,
            ):
                content = _read(response, self._limit + 1 if response.is_success else self._detail)
            response.headers.encoding = HEADER_ENCODING
            tag, kind = response.headers.get("ETag", ""), response.headers.get("Content-Type", "")
            self._answer.set_result(Answer(response.status_code, response.reason_phrase, tag, kind, content))
        except Exception as error:
            self._answer.set_exception(error)


def _read(response: httpx.Response, most: int) -> bytes:
    """Never decompresses, which could pass any limit. A refusal that breaks off keeps its status."""
    content = io.BytesIO()
    try:
        for piece in response.iter_raw():
            content.write(piece[: most - content.tell()])
            if content.tell() == most:
                break
    except (httpx.NetworkError, httpx.RemoteProtocolError):
        if response.is_success:
            raise
    return content.getvalue()
