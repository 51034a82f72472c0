"""The few HTTP calls that latentwatch makes."""

from __future__ import annotations

import http.client
import json
import urllib.error
import urllib.request
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from latentwatch.errors import InputError


class HttpError(InputError):
    def __init__(self, message: str, status: int | None = None, detail: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.detail = detail  # the start of the answer; it may quote a prompt, so it is kept out of the message


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: Any) -> None:
        """A redirect would carry the API key to another host."""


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
        return _call("GET", url, None, {"If-None-Match": tag} if tag else {}, 60.0, limit)
    except HttpError as error:
        if error.status != 304:
            raise
        return None


def upload(url: str, data: bytes) -> None:
    _call("PUT", url, data, {"Content-Type": "application/octet-stream"}, timeout=60.0, limit=2**20)


def _call(
    method: str, url: str, data: bytes | None, headers: dict[str, str], timeout: float, limit: int
) -> tuple[bytes, str]:
    """Proxy variables are ignored: these servers are the monitor's neighbours."""
    if not is_url(url):
        raise HttpError(f"{url!r} is not a URL that starts with http:// or https://.")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), _NoRedirects)
    try:
        with opener.open(urllib.request.Request(url, data, headers, method=method), timeout=timeout) as response:
            content: bytes = response.read(limit + 1)
    except urllib.error.HTTPError as error:
        detail = ""
        with error, suppress(OSError, http.client.HTTPException):
            detail = error.read(2000).decode(errors="replace")
        raise HttpError(f"{shown(url)} answered {error.code} {error.reason}.", error.code, detail) from error
    except (OSError, http.client.HTTPException) as error:
        raise HttpError(f"Cannot reach {shown(url)}: {getattr(error, 'reason', error)}.") from error
    except ValueError as error:  # its text would quote the header, and so the key
        raise HttpError("A URL or an API key has characters that HTTP does not allow.") from error
    if len(content) > limit:
        raise HttpError(f"{shown(url)} sent more than the limit of {limit} bytes.")
    return content, response.headers.get("ETag", "")


def fetch_json(url: str, body: Any = None, headers: Mapping[str, str] | None = None, timeout: float = 10.0) -> Any:
    try:
        return json.loads(fetch(url, body, headers, timeout))
    except (ValueError, RecursionError) as error:
        raise HttpError(f"{shown(url)} did not answer with JSON.") from error
