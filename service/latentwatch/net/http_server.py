"""A small HTTP server that slow clients cannot fill.

A client that is still sending its request or reading its answer holds a socket and no thread. When there are too
many, the one that has waited longest is dropped, so a probe or a scrape is always let in. The supervisor
uses it too, so it needs only the standard library.
"""

from __future__ import annotations

import asyncio
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import parse_qsl

from latentwatch.net.address import BACKLOG, TcpAddress

MAX_WAITING = 256  # connections without a whole request; more give a distant client longer, and take more descriptors
MAX_CONNECTIONS = 64  # that are being answered; each may hold a page in memory
MAX_REQUEST_BYTES = 2**16
MAX_FORM_BYTES = 4096
CLIENT_SECONDS = 10.0  # to send a request, and again to read the answer; Prometheus gives up after as long
ROUTE_THREADS = 4  # so that a large page does not hold up a probe
ACCEPTED_AT_ONCE = 16  # far below MAX_WAITING, so that a request is read before a crowd behind it pushes it out


class HttpRequest(NamedTuple):
    path: str
    query: dict[str, str]
    headers: Mapping[str, str] = {}  # by their names in lower case
    form: Mapping[str, str] | None = None  # of a POST


class Response(NamedTuple):
    status: int
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    headers: tuple[tuple[str, str], ...] = ()


class GetServer:
    """Answers GET requests with `route`, on worker threads, and gives `on_error` what it raises. Running once made."""

    takes_forms = False  # by POST

    def __init__(
        self, address: TcpAddress, route: Callable[[HttpRequest], Response], on_error: Callable[[Exception], object]
    ) -> None:
        listener = address.listen("serve HTTP")
        self.address = TcpAddress(address.host, listener.getsockname()[1])
        self._route = route
        self._on_error = on_error
        self._waiting, self._answering = _Slots(MAX_WAITING), _Slots(MAX_CONNECTIONS)
        self._workers = ThreadPoolExecutor(ROUTE_THREADS, "route")
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._run, args=(listener,), name="http", daemon=True)
        self._thread.start()

    def close(self) -> None:
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()
        self._workers.shutdown(wait=False, cancel_futures=True)

    def _run(self, listener: socket.socket) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._listen(listener))

    async def _listen(self, listener: socket.socket) -> None:
        server = await asyncio.start_server(
            self._serve, sock=listener, limit=MAX_REQUEST_BYTES, backlog=ACCEPTED_AT_ONCE
        )
        listener.listen(BACKLOG)  # asyncio takes one number for both
        await self._closing.wait()
        server.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with self._waiting.held():
                async with asyncio.timeout(CLIENT_SECONDS):
                    line, headers = await _request_head(reader)
                    body = await _small_body(reader, headers) if self.takes_forms else None
            with self._answering.held():
                writer.write(await self._loop.run_in_executor(self._workers, self._answer, line, headers, body))
                writer.transport.set_write_buffer_limits(0)  # so that `drain` waits for the last byte
                async with asyncio.timeout(CLIENT_SECONDS):
                    await writer.drain()
        except (OSError, EOFError, ValueError, asyncio.CancelledError):
            pass  # the client went away, was too slow, sent too much or was dropped
        finally:
            writer.transport.abort()

    def _answer(self, line: bytes, sent: dict[str, str], form: bytes | None) -> bytes:
        try:
            status, body, content_type, headers = self._respond(line.decode("latin-1").split(), sent, form)
        except Exception as error:
            self._on_error(error)
            status, body, content_type, headers = Response(500, b"the monitor's log has the cause\n")
        head = (
            f"HTTP/1.0 {status} {HTTPStatus(status).phrase}\r\nContent-Type: {content_type}\r\n"
            f"Content-Length: {len(body)}\r\nX-Content-Type-Options: nosniff\r\n"
        )
        head += "".join(f"{name}: {value}\r\n" for name, value in headers)
        return f"{head}\r\n".encode() + body

    def _respond(self, words: list[str], headers: dict[str, str], body: bytes | None) -> Response:
        if len(words) != 3:
            return Response(400, b"that is not an HTTP request\n")
        form = None
        if words[0] == "POST" and self.takes_forms:
            if body is None:
                return Response(413, b"a form needs a Content-Length of at most %d\n" % MAX_FORM_BYTES)
            form = dict(parse_qsl(body.decode("latin-1")))
        elif words[0] != "GET":
            return Response(501, b"only GET is served\n")
        path, _, query = words[1].partition("?")
        return self._route(HttpRequest("/" + path.lstrip("/"), dict(parse_qsl(query)), headers, form))


class _Slots:
    """Admits every task, and cancels the oldest when there are too many."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._tasks: list[asyncio.Task[None]] = []

    @contextmanager
    def held(self) -> Iterator[None]:
        task = asyncio.current_task()
        assert task
        self._tasks.append(task)
        if len(self._tasks) > self._size:
            self._tasks.pop(0).cancel()
        try:
            yield
        finally:
            if task in self._tasks:
                self._tasks.remove(task)


async def _request_head(reader: asyncio.StreamReader) -> tuple[bytes, dict[str, str]]:
    """Reads a request's first line and its headers."""
    first = await reader.readline()
    size, headers = len(first), {}
    while (line := await reader.readline()).strip():
        if (size := size + len(line)) > MAX_REQUEST_BYTES:
            raise ValueError("The request is too long.")
        name, _, value = line.decode("latin-1").partition(":")
        headers[name.lower()] = value.strip()
    if not line:
        raise ConnectionResetError
    return first, headers


async def _small_body(reader: asyncio.StreamReader, headers: Mapping[str, str]) -> bytes | None:
    length = int(headers.get("content-length", "0"))
    return await reader.readexactly(length) if 0 <= length <= MAX_FORM_BYTES else None
