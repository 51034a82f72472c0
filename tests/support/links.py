"""A network on loopback, whose links can be cut."""

import random
import select
import socket
import threading
from contextlib import suppress


class Link:
    """Passes each connection to one of `backends` at random, as a Service does. While `cut`, bytes vanish."""

    def __init__(self, address, backends):
        self.backends, self.cut, self.connections = list(backends), False, 0
        self._listener = socket.create_server(address)
        self.address = self._listener.getsockname()
        self._chooser = random.Random(0)
        self._closed = False
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closed = True
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                caller, _ = self._listener.accept()
                self.connections += 1
                threading.Thread(
                    target=self._pass, args=(caller, self._chooser.choice(self.backends)), daemon=True
                ).start()

    def _pass(self, caller, backend):
        with suppress(OSError), caller, socket.create_connection(backend) as onward:
            while not self._closed:
                for ready in select.select([caller, onward], [], [], 0.5)[0]:
                    data = ready.recv(2**16)
                    if not data and (ready is caller or not self.cut):
                        return
                    if not data:  # over a cut link, the caller does not learn of the end either
                        while caller.recv(2**16):
                            pass
                        return
                    if not self.cut:
                        (onward if ready is caller else caller).sendall(data)
