"""Times a standby's takeover with real processes and the real waits, and gRPC's keepalive on a link that is cut.

Each time runs from the fault until the new leader has heard the tap, which calls one address that leads to either
monitor at random, dead or not. That is a Service whose probes never notice.
"""

from __future__ import annotations

import argparse
import os
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import grpc

from latentwatch.baseline.file import save_baseline
from latentwatch.v1 import monitor_pb2 as pb
from tests.support.pair import Pair, Pod
from tests.support.programs import wait_for
from tests.support.synthetic import baseline

IDLE_SECONDS = 45.0  # four pings; a server that minds them hangs up at the third


def restart(pod: Pod) -> None:
    pod.process.wait()
    pod.start()


FAULTS = {  # each with its repair
    "is stopped": (lambda pod: pod.process.terminate(), restart),
    "is killed": (Pod.kill, restart),
    "hangs": (Pod.hang, lambda pod: pod.hang(False)),
    "loses its network": (Pod.cut, lambda pod: pod.cut(False)),
}


def keepalive(pair: Pair, leader: Pod) -> float:
    """Leaves a connection idle, cuts its link, and returns the seconds until gRPC alone gives it up."""
    client = pair.client(leader)
    client.observe([])
    connections = leader.links[0].connections
    time.sleep(IDLE_SECONDS)
    client.observe([])
    assert leader.links[0].connections == connections, "the monitor hung up on a client that pings"
    leader.cut()
    began = time.monotonic()
    with suppress(grpc.RpcError):
        client.stub.Observe(pb.ObserveRequest(), timeout=120)
    return time.monotonic() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds, seconds = parser.parse_args().rounds, defaultdict(list)
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    with (
        tempfile.TemporaryDirectory() as folder,
        Pair(Path(folder), "--baseline", f"{folder}/given", hurried=False) as pair,
    ):
        save_baseline(baseline(), Path(folder, "given"))
        leader, standby = pair.start()
        for name, (fault, repair) in [*FAULTS.items()] * rounds:
            began = time.monotonic()
            fault(leader)
            wait_for(lambda pod=standby: pod.hears_the_tap)
            seconds[name].append(time.monotonic() - began)
            repair(leader)
            leader, standby = standby, leader
            wait_for(lambda pod=standby: not pod.leads and pod.status())
        for name, times in seconds.items():
            print(f"The leader {name}: {min(times):.1f} to {max(times):.1f} s")
        print(f"Keepalive gives up a silent connection after {keepalive(pair, leader):.1f} s")


if __name__ == "__main__":
    main()
