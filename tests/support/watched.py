"""A monitor with two apps' baseline in a state folder, driven through its public methods alone."""

from contextlib import ExitStack, closing
from dataclasses import replace

import pytest

from latentwatch.baseline.file import save_baseline
from latentwatch.monitor import Monitor
from latentwatch.settings import MonitorSettings
from latentwatch.state.folder import StateDir
from tests.support.marked import apps_baseline, requests
from tests.support.monitors import baseline_path
from tests.support.synthetic import STREAM, feed

SETTINGS = {"learn_requests": 600, "alert_after": 10, "profile_interval": 0}


def store_apps(folder):
    path = baseline_path(folder, STREAM)
    path.parent.mkdir(parents=True)
    save_baseline(apps_baseline(), path)


class Watched:
    """A monitor on a state folder, with a clock that moves a second for each request."""

    def __init__(self, folder, given=None):
        self.now, self.process, self._folder, self._given = 0, ExitStack(), folder, given
        self.revision = STREAM  # that sends
        self.restart()

    def restart(self):
        self.process.close()
        state = self.process.enter_context(closing(StateDir(self._folder)))
        self.monitor = Monitor(MonitorSettings(**SETTINGS), self._given, state=state)
        self.monitor.tick(self.now)

    def feed(self, observations):
        for start in range(0, len(observations), 100):
            batch = [replace(seen, stream=self.revision) for seen in observations[start : start + 100]]
            feed(self.monitor, batch, self.now)
            self.now += len(batch)
            self.monitor.tick(self.now)

    def send(self, count, *kinds, **options):
        self.feed(requests(count, self.now + 1, *kinds, **options))

    @property
    def reading(self):
        return self.monitor.read(self.now)

    @property
    def stream(self):
        return next(one for one in self.reading.streams if one.stream == self.revision)

    def open(self, kinds=("traffic", "prompt")):
        """The open incidents, by what most of their requests' ids begin with."""
        found = [one for one in self.reading.incidents if one.level != "quiet" and one.kind in kinds]
        found = [one for one in found if one.stream == self.revision]
        named = {subject(one.explanation.request_ids) or one.kind: one for one in found}
        assert len(named) == len(found), "one change has several incidents"
        return named

    def incident(self, identity):
        (found,) = (one for one in self.reading.incidents if one.id == identity)
        return found

    def relearn(self, *kinds, **options):
        """Returns how many requests were left out, up to the last hundred."""
        before, left_out = self.stream.baseline.id, 0
        self.monitor.relearn()
        for _ in range(20):
            if self.stream.baseline.id != before:
                return left_out
            left_out = self.stream.left_out
            self.send(100, *kinds, **options)
        pytest.fail("It never had its new baseline.")


def subject(request_ids):
    names = [identity.partition("-")[0] for identity in request_ids]
    return max(names, key=names.count, default="")
