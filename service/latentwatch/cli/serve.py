from __future__ import annotations

import os
import signal
import threading
from contextlib import suppress

from latentwatch.cli.options import Options
from latentwatch.settings import ServerSettings
from latentwatch.supervisor import RESTARTS_VARIABLE
from latentwatch.util.cores import asked_threads


class ServeOptions(ServerSettings, Options):
    pass


class _Interrupted(BaseException):
    """Ends a start that is under way, whatever it is waiting for."""


def serve(options: ServeOptions) -> None:
    stop, starting = threading.Event(), False

    def on_signal(*_: object) -> None:
        first = not stop.is_set()
        stop.set()
        if starting and first:
            raise _Interrupted

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, on_signal)
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its lines are not JSON

    from threadpoolctl import threadpool_limits

    from latentwatch.server.app import Server
    from latentwatch.util.logs import configure_logging

    configure_logging()
    if "threads" not in options.model_fields_set:
        options.threads = asked_threads() or options.threads
    with threadpool_limits(options.threads), suppress(_Interrupted):
        starting = True
        if stop.is_set():
            return
        server = Server(options, restarts=int(os.environ.get(RESTARTS_VARIABLE, 0)))
        starting = False
        stop.wait()
        server.close()
