"""Passes a standby's connections on to the leader, byte for byte, so that TLS and tokens stay the leader's affair."""

from __future__ import annotations

import asyncio
import threading
from contextlib import closing, suppress

from latentwatch.net.address import TcpAddress

ANSWER_SECONDS = 1.5  # for the leader's first byte; a tap gives up after 2
MAX_CONNECTIONS = 4096
CHUNK = 2**16


class Relay:
    """Running once made. With no `leader`, it hangs up on callers, which then try again."""

    def __init__(self, address: TcpAddress) -> None:
        listener = address.listen("listen")
        self.address = TcpAddress(address.host, listener.getsockname()[1])
        self.leader: TcpAddress | None = None
        self.unanswered = 0  # callers for whom the leader could not be reached
        self._open = 0
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()

        async def listen() -> None:
            with closing(await asyncio.start_server(self._serve, sock=listener)):
                await self._closing.wait()

        def run() -> None:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(listen())

        self._thread = threading.Thread(target=run, name="relay", daemon=True)
        self._thread.start()

    @property
    def is_closed(self) -> bool:
        return not self._thread.is_alive()

    def close(self) -> None:
        """Frees the port, and ends every connection."""
        if not self.is_closed:
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._open += 1
        try:
            if (leader := self.leader) and self._open <= MAX_CONNECTIONS:
                await self._join(reader, writer, leader)
        except (OSError, UnicodeError, asyncio.CancelledError):
            pass
        finally:
            self._open -= 1
            writer.close()

    async def _join(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, leader: TcpAddress) -> None:
        async with asyncio.timeout(ANSWER_SECONDS):
            greeting = await reader.read(CHUNK)
        if not greeting:  # a probe of the port
            return
        onward = None
        try:
            try:
                async with asyncio.timeout(ANSWER_SECONDS):
                    answers, onward = await asyncio.open_connection(leader.host, leader.port)
                    onward.write(greeting)
                    writer.write(await answers.read(CHUNK))
            except OSError:
                self.unanswered += 1
                raise
            await asyncio.gather(_pump(reader, onward), _pump(answers, writer))
        finally:
            if onward:
                onward.transport.abort()


async def _pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Copies one direction. Closing the writer ends the other direction too."""
    with closing(writer), suppress(OSError):
        while data := await reader.read(CHUNK):
            writer.write(data)
            await writer.drain()
