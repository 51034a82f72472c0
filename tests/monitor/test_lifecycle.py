"""Whatever happens to a monitor, no baseline or open alert is lost, and only a judged stream reads as `watching`."""

import shutil
import tempfile
from collections import Counter, defaultdict
from contextlib import ExitStack
from dataclasses import replace
from functools import wraps
from itertools import count
from pathlib import Path

import numpy as np
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

from latentwatch.errors import InputError
from tests.support.disk import FAULTS, failing, flip_a_bit
from tests.support.monitors import (
    ADAPTER,
    DAY,
    HOUR,
    MINUTE,
    POD,
    REVISED,
    baseline_path,
    started,
    store,
    streams,
    wait,
)
from tests.support.synthetic import STREAM, events_of, traffic

SETTINGS = {"learn_requests": 200, "alert_after": 10, "stale_after": 300}
FEWEST_SEEDS, MOST_SEEDS = 3, 8  # each run leaves some rules out, so runs go on until all have had a turn
RATE = 10  # requests a second
STREAMS = st.sampled_from([STREAM, ADAPTER, REVISED])
PLACES = st.integers(0, 5)
GONE = {"stream_gone", "superseded"}
OUTDATED = {"relearned", "rolled_back", "baseline_replaced", "superseded", "recovered"}

reached = Counter()


def at_most(times):
    """Hypothesis likes to repeat a few rules. Further turns of this one are skipped, which leaves time for the rest."""

    def limited(step):
        @wraps(step)
        def turn(self, **arguments):
            self.turns[step] += 1
            if self.turns[step] <= times:
                step(self, **arguments)

        return turn

    return limited


class Lifecycle(RuleBasedStateMachine):
    """Each rule ends with `check`, and tells it what that rule may have changed. Nothing else may."""

    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.state = self.root / "state"
        self.process, self.disk, self.fault = ExitStack(), ExitStack(), None
        self.elapsed, self.clock_error, self.numbers = 0, 400 * DAY, count(1)
        self.own = {stream: store(self.state, stream) for stream in (STREAM, ADAPTER)}  # each one's baseline
        self.earlier = defaultdict(set, {stream: {found} for stream, found in self.own.items()})
        self.against = dict(self.own)  # what each is judged by, which for a new revision is another's
        self.first = self.own[STREAM]
        self.turns = Counter()
        self.relearning = set()
        self.alerts = {}  # the stream of each open `traffic` alert
        self.topics = {}  # and the topic that raised it
        self.decided = []  # the accepted and rejected incidents, with their streams
        self.heard = {}  # when each stream last sent anything
        self.maybe_stored = defaultdict(set)  # while the disk fails: each baseline that a restart may come back with
        self.unsaved = set()  # and the alerts that it may lose
        self.start()

    def teardown(self):
        self.disk.close()
        self.process.close()
        shutil.rmtree(self.root)

    @property
    def now(self):
        return self.elapsed + self.clock_error

    def start(self):
        self.process.close()
        self.monitor = self.process.enter_context(started(self.state, **SETTINGS))
        self.heard_since_start = set()
        self.monitor.tick(self.now)

    def send(self, stream, requests, topic=None):
        """Two in five of them on that topic, which no baseline began with."""
        batch = traffic(requests, next(self.numbers), stream=stream, source=POD)
        if topic:
            offset = np.random.default_rng([topic, 0xC0FFEE]).standard_normal((2, 96), np.float32) * 1.2
            batch = [replace(seen, states=seen.states + offset * (at % 5 < 2)) for at, seen in enumerate(batch)]
        events_of(self.monitor, batch, self.now, RATE)
        self.elapsed += -(-requests // RATE)
        self.heard[stream] = self.elapsed
        self.heard_since_start.add(stream)
        self.monitor.tick(self.now)

    def pass_time(self, seconds):
        wait(self.monitor, self.now, seconds, every=seconds // 12)
        self.elapsed += seconds

    def check(self, ends=None, becomes=None, topic=None):
        """`ends` has the reasons for which an alert may have ended, and `becomes` the baselines a stream may have."""
        reading = self.monitor.read(self.now)
        changed = {found.stream for found in reading.streams if self.check_baseline(found, becomes or {})}
        self.check_alerts(reading, ends or {}, changed, topic)
        for found in reading.streams:
            self.check_state(found)
        assert not reading.refused

    def check_baseline(self, found, becomes):
        """True if the stream is now judged by another baseline."""
        stream, before = found.stream, self.own.get(found.stream)
        against = found.baseline.id if found.baseline else None
        own = against if found.baseline and found.baseline.stream == stream else None
        learned = own and own not in self.earlier[stream] and (not before or stream in self.relearning)
        assert own == before or learned or becomes.get(stream, lambda _: False)(own), f"{stream} lost its baseline"
        if stream == REVISED and stream not in self.relearning:  # a relearn drops another revision's baseline
            assert against or self.own.get(STREAM) != self.first, "a new revision goes unjudged"
        assert not own or found.learned is None or stream in self.relearning, f"{stream} learns unasked"
        reached["a learned baseline"] += bool(learned)
        self.own[stream] = own
        self.earlier[stream].add(own)
        if self.fault:
            self.maybe_stored[stream] |= {before, own}
        elif found.learned is None:
            self.relearning.discard(stream)
        changed, self.against[stream] = self.against.get(stream) != against, against
        return changed

    def check_alerts(self, reading, ends, changed, topic):
        incidents = {found.id: found for found in reading.incidents}
        assert len(incidents) == len(reading.incidents)
        for identity, stream in self.alerts.items():
            assert identity in incidents, f"an alert of {stream} has vanished"
            if (incident := incidents[identity]).level != "alert":
                reasons = ends.get(identity, set()) | (OUTDATED if stream in changed else set())
                reasons |= GONE if self.elapsed - self.heard[stream] >= HOUR - MINUTE else set()
                assert incident.level == "quiet" and incident.end_reason in reasons, f"{stream} lost an alert"
                reached["an alert's end"] += 1
        alerts = {key: one.stream for key, one in incidents.items() if (one.kind, one.level) == ("traffic", "alert")}
        for identity in alerts.keys() - self.alerts.keys():
            self.topics.setdefault(identity, topic)
            self.unsaved |= {identity} if self.fault else set()
            reached["an alert"] += 1
        self.alerts = {key: alerts[key] for key in [*self.alerts, *alerts] if key in alerts}  # the oldest first
        alerting = {
            found.stream
            for found in reading.streams
            if ("traffic", "alert") in {(finding.kind, finding.level) for finding in found.findings}
        }
        assert alerting == set(alerts.values()), "the streams' readings and the incidents disagree"

    def check_state(self, found):
        if found.state == "watching":
            reached["watching"] += 1
            assert found.stream in self.heard_since_start
            assert self.elapsed - self.heard[found.stream] <= SETTINGS["stale_after"], "silence reads as watching"
            assert found.baseline and not found.baseline.provisional
            assert found.phase != "refused" and not found.unwatched
            assert found.stream not in self.alerts.values()

    def alerts_of(self, stream):
        return [identity for identity, its in self.alerts.items() if its == stream]

    @initialize(stream=st.sampled_from([STREAM, ADAPTER]))
    def begin_with_an_alert(self, stream):
        self.shift(stream=stream)
        assert self.alerts_of(stream)

    @rule(stream=STREAMS, requests=st.sampled_from([120, 250, 900]))
    @at_most(3)
    def healthy_traffic(self, stream, requests):
        self.send(stream, requests)
        self.check(ends={identity: {"recovered"} for identity in self.alerts_of(stream)})
        reached["healthy_traffic"] += 1
        reached["a new revision"] += stream == REVISED

    @rule(stream=STREAMS)
    @at_most(4)
    def shift(self, stream):
        """The oldest open alert's topic goes on, or a new one comes. A stream with a baseline must show it."""
        open_alerts, before = self.alerts_of(stream), self.own.get(stream)
        topic = (self.topics[open_alerts[0]] if open_alerts else None) or next(self.numbers)
        self.send(stream, 500, topic)
        self.check(ends={other: {"recovered"} for other in open_alerts if self.topics[other] != topic}, topic=topic)
        if before and self.own[stream] == before:
            assert streams(self.monitor, self.now)[stream].state == "drifting", f"{stream} is not being judged"
        reached["shift"] += 1

    @rule(then_heard=st.booleans())
    @at_most(3)
    def kill(self, then_heard):
        self.restart(then_heard)
        reached["kill"] += 1

    def restart(self, then_heard):
        """While the disk fails, it may lose what came since the failure began, and nothing else."""
        self.start()
        self.alerts = {identity: stream for identity, stream in self.alerts.items() if identity not in self.unsaved}
        for stream, candidates in self.maybe_stored.items():
            if len(candidates) > 1:  # only a stream that is open shows which one it has
                self.send(stream, 1)
        # A stream that had no baseline on disk may fit one anew, from the requests that it had stored.
        self.check(becomes={key: lambda own, ids=ids: ids & {own, None} for key, ids in self.maybe_stored.items()})
        for stream in list(self.own) if then_heard else ():
            self.send(stream, 1)
            assert stream in streams(self.monitor, self.now)
            self.check()
        reached["a restart with an open alert"] += bool(self.alerts)

    @rule(adapter=st.sampled_from(["", ADAPTER.adapter]), requests=st.sampled_from([400, 100, 1]))
    @at_most(2)
    def relearn(self, adapter, requests):
        if any(stream.adapter == adapter for stream in streams(self.monitor, self.now)):
            try:
                chosen = self.monitor.relearn(adapter=adapter)
            except InputError:
                assert self.fault
                self.check()
                return
            self.relearning.update(chosen)
            self.monitor.tick(self.now)
            self.check()
            assert [streams(self.monitor, self.now)[stream].learned for stream in chosen] == [0]
            self.send(chosen[0], requests)
            self.check(ends={identity: {"recovered"} for identity in self.alerts_of(chosen[0])})
            reached["relearn"] += 1

    @precondition(lambda self: self.relearning or any(len(found - {None}) > 1 for found in self.earlier.values()))
    @rule(place=PLACES)
    def rollback(self, place):
        """It ends relearning and keeps the baseline; otherwise it goes back to an earlier one."""
        candidates = sorted(self.relearning | {key for key, found in self.earlier.items() if len(found) > 1})
        relearning = {stream for stream, found in streams(self.monitor, self.now).items() if found.learned is not None}
        try:
            chosen = self.monitor.rollback(adapter=candidates[place % len(candidates)].adapter)
        except InputError:
            chosen = []
        self.monitor.tick(self.now)
        self.check(
            ends={identity: {"rolled_back"} for stream in chosen for identity in self.alerts_of(stream)},
            becomes={key: (self.earlier[key] - {None}).__contains__ for key in chosen if key not in relearning},
        )
        reached["rollback"] += bool(chosen)

    @precondition(lambda self: self.alerts)
    @rule(place=PLACES)
    def accept(self, place):
        identity, stream = list(self.alerts.items())[place % len(self.alerts)]
        if self.decide(self.monitor.accept, identity):
            self.check(ends={identity: {"accepted"}}, becomes={stream: bool})
            assert identity not in self.alerts
            self.decided.append((identity, stream))

    @precondition(lambda self: self.alerts)
    @rule(place=PLACES)
    def reject(self, place):
        identity, stream = list(self.alerts.items())[place % len(self.alerts)]
        if self.decide(self.monitor.reject_incident, identity):
            self.check()
            self.decided.append((identity, stream))

    @precondition(lambda self: self.decided)
    @rule()
    def undo(self):
        identity, stream = self.decided.pop()
        if self.decide(self.monitor.undo, identity):
            self.check(becomes={stream: lambda own: own or None in self.earlier[stream]})

    def decide(self, command, identity):
        """False if it was refused, and then it has changed nothing."""
        try:
            command(identity)
        except InputError:
            self.check()
            return False
        self.monitor.tick(self.now)
        reached[command.__name__] += 1
        return True

    @rule(seconds=st.sampled_from([6 * MINUTE, 11 * MINUTE, 2 * HOUR, 25 * HOUR]))
    @at_most(3)
    def silence(self, seconds):
        """Not so long that a stream is closed while the disk fails: what it could not save would go with it."""
        if not self.fault or self.elapsed + seconds - min(self.heard.values()) < HOUR:
            self.pass_time(seconds)
            self.check()
            reached["silence"] += 1

    @rule(seconds=st.sampled_from([MINUTE, HOUR, 25 * HOUR]))
    def clock_steps_back(self, seconds):
        self.clock_error -= seconds
        self.monitor.tick(self.now)
        self.check()
        reached["clock_steps_back"] += 1

    @precondition(lambda self: not self.fault)
    @rule(fault=st.sampled_from(list(FAULTS)))
    @at_most(2)
    def disk_fails(self, fault):
        self.disk.enter_context(failing(self.state, fault))
        self.fault = fault
        reached[fault] += 1

    @precondition(lambda self: self.fault)
    @rule()
    def disk_is_back(self):
        self.disk.close()
        self.pass_time(MINUTE)
        self.fault, self.maybe_stored, self.unsaved = None, defaultdict(set), set()
        self.check()
        self.restart(then_heard=False)
        reached["disk_is_back"] += 1

    @precondition(lambda self: not self.fault)
    @rule()
    @at_most(1)
    def folder_vanishes(self):
        """The monitor can write again only what it has in memory."""
        shutil.rmtree(self.state)
        self.pass_time(MINUTE)
        self.check()
        self.own = {stream: self.own[stream] for stream in streams(self.monitor, self.now)}
        self.restart(then_heard=True)
        reached["folder_vanishes"] += 1

    @precondition(lambda self: not self.fault and any(self.own.values()))
    @rule(place=PLACES)
    @at_most(1)
    def bit_flips(self, place):
        """The stream is refused. Once someone has put the file right, all is as it was."""
        stored = [stream for stream, own in self.own.items() if own]
        stream = stored[place % len(stored)]
        damaged = flip_a_bit(path := baseline_path(self.state, stream))
        self.start()
        self.send(stream, 250)
        found = streams(self.monitor, self.now)[stream]
        assert (found.state, list(found.unwatched)) == ("mismatch", ["baseline_damaged"])
        assert path.read_bytes() == damaged
        flip_a_bit(path)
        self.restart(then_heard=False)
        reached["bit_flips"] += 1


EXPECTED = {
    *("healthy_traffic", "shift", "kill", "relearn", "rollback", "accept", "reject_incident", "undo"),
    *("silence", "clock_steps_back", *FAULTS, "disk_is_back", "folder_vanishes", "bit_flips"),
    *("watching", "an alert", "an alert's end", "a restart with an open alert", "a learned baseline", "a new revision"),
}


def test_no_baseline_or_alert_is_lost_and_only_a_judged_stream_reads_as_watching():
    reached.clear()
    # Shrinking would take many minutes; a failure lists its steps, which are few.
    chosen = settings(max_examples=5, stateful_step_count=40, phases=[Phase.generate], report_multiple_bugs=False)
    for number in range(MOST_SEEDS):
        run_state_machine_as_test(seed(number)(Lifecycle), settings=chosen)
        if number + 1 >= FEWEST_SEEDS and set(+reached) == EXPECTED:
            break
    assert set(+reached) == EXPECTED, reached
