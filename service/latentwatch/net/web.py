"""The few HTTP calls that latentwatch makes. A time-out is a deadline for the whole call.

Proxy variables are ignored, since these servers are the monitor's neighbours. So are redirects, which would carry
the API key to another host.
"""

from __future__ import annotations

import http.client
import json
import socket
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import closing, suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from latentwatch.errors import InputError

TRANSFER_SECONDS = 60.0  # for a whole baseline; more suits a slower link, and leaves a stalled one unreported longer
MAX_DETAIL_BYTES = 2000


class HttpError(InputError):
    def __init__(self, message: str, status: int | None = None, detail: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.detail = detail  # the start of the answer; it may quote a prompt, so it is kept out of the message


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


def fetch_answer(url: str, timeout: float, limit: int = 2**25) -> Answer:
    """GET, and the whole answer whatever its status."""
    return _exchange("GET", url, None, {}, timeout, limit, limit)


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
    if not is_url(url):
        raise HttpError(f"{url!r} is not a URL that starts with http:// or https://.")
    try:
        answer = _Exchange(url, timeout, detail).run(method, data, headers, limit)
    except TimeoutError as error:
        raise HttpError(f"Cannot reach {shown(url)}: timed out after {timeout:g} s.") from error
    except (OSError, ValueError, http.client.HTTPException) as error:
        if isinstance(error, OSError) or not isinstance(error, ValueError | http.client.InvalidURL):
            raise HttpError(f"Cannot reach {shown(url)}: {error}.") from error
        # These errors quote the URL or the header, and so the key.
        raise HttpError("A URL or an API key has characters that HTTP does not allow.") from None
    if answer.status // 100 == 2 and len(answer.content) > limit:
        raise HttpError(f"{shown(url)} sent more than the limit of {limit} bytes.")
    return answer


class Answer(NamedTuple):
    status: int
    reason: str
    tag: str
    content_type: str
    content: bytes


class _Exchange:
    """One request and its answer, on a thread that the caller can give up on.

    A socket's own time-out starts again with every byte, and the look-up of a name has none.
    """

    def __init__(self, url: str, timeout: float, detail: int) -> None:
        self._detail = detail  # bytes to read of a refusal
        parts = urlsplit(url.strip())
        kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
        self._connection = kind(parts.netloc, timeout=timeout)
        self._target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        self._timeout = timeout
        self._socket: socket.socket | None = None
        self._given_up = False
        self._answer: Future[Answer] = Future()

    def run(self, method: str, data: bytes | None, headers: dict[str, str], limit: int) -> Answer:
        threading.Thread(target=self._talk, args=(method, data, headers, limit), name="web", daemon=True).start()
        try:
            return self._answer.result(self._timeout)
        finally:
            self._given_up = True
            if self._socket and not self._answer.done():
                with suppress(OSError):
                    socket.socket.shutdown(self._socket, socket.SHUT_RDWR)  # beneath TLS; it ends the thread's wait

    def _talk(self, method: str, data: bytes | None, headers: dict[str, str], limit: int) -> None:
        try:
            with closing(self._connection) as connection:
                connection.connect()
                self._socket = connection.sock
                if self._given_up:
                    return
                connection.request(method, self._target, data, {"User-Agent": "latentwatch", **headers})
                with connection.getresponse() as response:
                    content = (
                        response.read(limit + 1) if response.status // 100 == 2 else _detail(response, self._detail)
                    )
            tag, kind = response.getheader("ETag", ""), response.getheader("Content-Type", "")
            self._answer.set_result(Answer(response.status, response.reason, tag, kind, content))
        except Exception as error:
            self._answer.set_exception(error)


def _detail(response: http.client.HTTPResponse, limit: int) -> bytes:
    try:
        return response.read(limit)
    except (OSError, http.client.HTTPException):
        return b""
