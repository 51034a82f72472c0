from __future__ import annotations

import os
import signal
import threading

from latentwatch.cli.options import Options
from latentwatch.settings import ServerSettings
from latentwatch.supervisor import RESTARTS_VARIABLE


class ServeOptions(ServerSettings, Options):
    pass


def serve(options: ServeOptions) -> None:
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its lines are not JSON

    from threadpoolctl import threadpool_limits

    from latentwatch.logs import configure_logging
    from latentwatch.server.app import Server

    configure_logging()
    with threadpool_limits(options.threads):  # BLAS would start a thread for each of the node's cores
        server = Server(options, restarts=int(os.environ.get(RESTARTS_VARIABLE, 0)))
        stop.wait()
        server.close()
