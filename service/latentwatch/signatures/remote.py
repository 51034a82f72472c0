"""Gathers the states of examples from a running vLLM, through the monitor that its tap sends to."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

import grpc

from latentwatch.errors import InputError
from latentwatch.observation import Observation
from latentwatch.signatures.asking import Asker
from latentwatch.signatures.examples import Example
from latentwatch.signatures.gathering import Gathering, OtherRevision, TooManySkipped
from latentwatch.util.backoff import Backoff
from latentwatch.v1 import monitor_pb2 as pb
from latentwatch.wire import codec
from latentwatch.wire.canary_ids import CanaryIds
from latentwatch.wire.client import MonitorClient

TIMEOUT = 30.0
RETRY_SECONDS = (1.0, 16.0)  # after the first failure, and at most
RETRIES = 5  # in a row; one more failure ends the build


class RemoteInbox:
    """Making one proves that the monitor will hand states over, before anything is sent to vLLM."""

    def __init__(self, client: MonitorClient) -> None:
        self._client = client
        try:
            self.collect("")
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.UNIMPLEMENTED:
                raise InputError("That monitor is of a release without signatures; build with --model.") from error
            raise

    def issue(self, name: str) -> str:
        """Signs as a tap verifies. The key is fetched each time: under a restarted monitor's old one, it is traffic."""
        return CanaryIds(self._client.observe([], timeout=TIMEOUT).canary_key).issue(name, time.time())

    def collect(self, name: str) -> Observation | None:
        request = pb.CollectExampleRequest(name=name)
        answer = self._client.stub.CollectExample(request, timeout=TIMEOUT, metadata=self._client.metadata)
        return codec.decode(answer.observation) if answer.HasField("observation") else None


def gather_states(asker: Asker, examples: Sequence[Example], on_progress: Callable[[int], None]) -> Gathering:
    seen = asker.probe()
    if seen.stream.adapter:
        raise InputError(f"{seen.stream.adapter!r} is an adapter; it uses the signatures of {seen.stream.model!r}.")
    gathering, backoff = Gathering(seen.stream, seen.layout, examples), Backoff(*RETRY_SECONDS)
    while gathering.waiting:
        before = gathering.done
        try:
            if backoff.failures:
                asker.probe()
            gathering.ask(asker)
            backoff.reset()
        except (OtherRevision, TooManySkipped):
            raise
        except InputError as error:
            if gathering.done > before:
                backoff.reset()
            if backoff.failures == RETRIES:
                raise InputError(f"After {gathering.done} of {len(examples)} examples: {error}") from error
            time.sleep(backoff.fail())
        on_progress(gathering.done - before)
    return gathering
