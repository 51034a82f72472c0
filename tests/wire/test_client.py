import socket
from contextlib import closing, suppress

import grpc

from latentwatch.wire.client import MonitorClient
from tests.support.programs import wait_for


def test_a_long_outage_does_not_space_out_the_attempts_to_reconnect(short_dir):
    """With gRPC's own back-off, the tenth attempt would come after nearly two minutes."""
    attempts = []
    with socket.socket(socket.AF_UNIX) as broken, closing(MonitorClient(f"unix://{short_dir}/socket")) as client:
        broken.bind(str(short_dir / "socket"))
        broken.listen()
        broken.setblocking(False)

        def tried_ten_times():
            with suppress(grpc.RpcError):
                client.observe([], timeout=0.05)
            with suppress(BlockingIOError):
                attempts.append(broken.accept()[0].close())
            return len(attempts) >= 10

        assert wait_for(tried_ten_times, 40)
