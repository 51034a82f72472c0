"""Monitors with a past: baselines in a state folder, restarts, heartbeats, and time that passes."""

import hashlib
import os
import re
import time
from contextlib import closing, contextmanager
from dataclasses import asdict, astuple, replace

from latentwatch.baseline.file import save_baseline
from latentwatch.monitor import Monitor
from latentwatch.monitor.readings import TapReport
from latentwatch.observation import Source
from latentwatch.settings import MonitorSettings
from latentwatch.state.folder import StateDir
from latentwatch.v1 import monitor_pb2 as pb
from tests.support.synthetic import STREAM, baseline, traffic

MINUTE, HOUR, DAY = 60, 3600, 86_400
ADAPTER = replace(STREAM, adapter="sql")
REVISED = replace(STREAM, revision="r2-bfloat16")
POD = Source("pod-a")


@contextmanager
def started(folder, **settings):
    """A monitor that gets no chance to tidy up, as with kill -9."""
    with closing(StateDir(folder)) as state:
        yield Monitor(MonitorSettings(**{"learn_requests": 300} | settings), state=state)


def adapters(count):
    return [replace(STREAM, adapter=f"adapter-{number}") for number in range(count)]


def baseline_for(stream, age=0.0):
    """The synthetic baseline under an id of its own, as if that stream had learned it `age` seconds ago."""
    info = replace(baseline().info, id=_digest((stream, age)), stream=stream, created=time.time() - age)
    return replace(baseline(), info=info)


def folder_of(state, stream):
    """Where state folders of format 1 keep a stream."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", stream.model)[-40:]
    return state / f"{name}-{_digest(astuple(stream.family))}-{_digest(astuple(stream))}"


def baseline_path(state, stream):
    return folder_of(state, stream) / "baseline.safetensors"


def store(state, stream=STREAM, age=0.0, name="baseline.safetensors"):
    """Puts a baseline into a state folder, and returns its id."""
    stored, path = baseline_for(stream, age), folder_of(state, stream) / name
    path.parent.mkdir(parents=True, exist_ok=True)
    save_baseline(stored, path)
    for dated in (path, path.parent):
        os.utime(dated, (stored.info.created, stored.info.created))
    return stored.info.id


def shifted(count=600, seed=1, **fields):
    """By default enough for a `traffic` alert, at one request a second."""
    return traffic(count, seed, new_share=0.3, **{"source": POD} | fields)


def heartbeat(source=POD, requests=0):
    return TapReport(source, STREAM.model, "full", "", requests, requests, {}, 0, 0.0, 0.0)


def sent_heartbeat(requests=0):
    """As it goes over the wire."""
    return pb.TapReport(source=asdict(POD), model=STREAM.model, mode="full", requests=requests, sampled=requests)


def wait(monitor, start, seconds, every=5, heard=(), taps=()):
    """Ticks, with a request of each `heard` stream and a heartbeat of each tap before each. Returns the events."""
    events = []
    for now in range(start, start + seconds + 1, every):
        for source in taps:
            monitor.report(heartbeat(source), now)
        for stream in heard:
            events += monitor.observe(traffic(1, seed=10**6 + now, stream=stream, source=Source("pod-z")), now)
        events += monitor.tick(now)
    return events


def streams(monitor, now):
    return {found.stream: found for found in monitor.read(now).streams}


def alerts(monitor, now, stream=STREAM):
    """The kinds of a stream's open alerts."""
    found = streams(monitor, now).get(stream)
    return {finding.kind for finding in found.findings if finding.level == "alert"} if found else set()


def traffic_alert(monitor, now, stream=STREAM):
    """The stream's latest `traffic` incident that has been an alert."""
    incidents = (found for found in monitor.read(now).incidents if (found.stream, found.kind) == (stream, "traffic"))
    return max((found for found in incidents if found.peak_level == "alert"), key=lambda found: found.since)


def _digest(value):
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]
