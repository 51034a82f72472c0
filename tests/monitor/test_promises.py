"""Three promises, whatever traffic, edits, rollouts, decisions, kills and disk faults are drawn.

An acknowledged decision is in force until it is undone. An alert whose cause goes on stays open. A monitor that is
killed, and whose disk fails, has the same open alerts as one that is left in peace.
"""

import os
import shutil
import tempfile
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import Phase, note, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from latentwatch.errors import InputError
from tests.support.disk import FAULTS, failing
from tests.support.marked import edited, flooded, requests
from tests.support.watched import Watched, store_apps, subject

TOPICS = {"law": (0.2, "shop"), "music": (0.1, "shop"), "maths": (0.15, "chat")}  # their shares and apps
FLOODS = ("probe", "retry")
CHANCE = st.randoms(use_true_random=True)
TO_ALERT, TO_RECOVER = 400, 1500  # requests

reached = Counter()


def alerts(watched):
    """Those of the revision that is serving, by their causes. A rejected topic returns as an attack."""
    found = (one for one in watched.reading.incidents if one.level == "alert" and one.stream == watched.revision)
    return {subject(one.explanation.request_ids): one for one in found if one.kind in ("traffic", "attack", "flood")}


class Promises(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        for name in ("shaken", "calm"):
            store_apps(self.root / name)
        self.both = self.shaken, self.calm = Watched(self.root / "shaken"), Watched(self.root / "calm")
        self.disk = None
        self.causes, self.is_edited = [], False
        self.alerting = {}  # the shaken monitor's alert for each cause, where it must be the same one from now on
        self.decided = {}  # for each cause: the command, its incident in each monitor, and their baselines
        self.name = ""

    def teardown(self):
        for stack in (self.disk or ExitStack(), self.shaken.process, self.calm.process):
            stack.close()
        shutil.rmtree(self.root)

    def send(self, count):
        topics = [(*TOPICS[cause], cause) for cause in self.causes if cause in TOPICS]
        sent = requests(count, self.calm.now + 1, *topics)
        sent = edited(sent) if self.is_edited else sent
        for flood in set(self.causes) & set(FLOODS):
            sent = flooded(sent, 0.3, flood)
        for watched in self.both:
            watched.feed(sent)

    def send_until_found(self):
        """A change that begins, or whose incident could not be stored, takes longer under a small baseline."""
        due = {cause for cause in self.causes if self.decided.get(cause, [""])[0] != "accept"}
        for _ in range(4):
            self.send(TO_ALERT)
            if all(due <= alerts(watched).keys() for watched in self.both):
                return

    def command(self, run):
        """Tells whether the shaken monitor acknowledged it. Only then does the other get it."""
        try:
            run(self.shaken, 0)
        except InputError:
            assert self.disk, "a command was refused on a sound disk"
            return False
        run(self.calm, 1)
        return True

    @invariant()
    def promises_hold(self):
        found, verdicts = alerts(self.shaken), {cause: decision[0] for cause, decision in self.decided.items()}
        assert found.keys() == alerts(self.calm).keys(), "a restart or a disk fault has changed the open alerts"
        for cause in self.causes:
            if verdicts.get(cause) == "accept":
                assert cause not in found, "an acceptance is no longer in force"
            else:
                assert cause in found, "an alert is not open, though its cause goes on"
                assert self.alerting.setdefault(cause, found[cause].id) == found[cause].id, "it ended and came again"
        for cause in found.keys() & TOPICS.keys():
            if verdicts.get(cause) == "reject_incident":
                assert found[cause].rejected or found[cause].label == f"no {cause}", "a rejection is no longer in force"
        assert not self.name or self.name in [app.name for app in self.shaken.stream.apps], "a name is lost"

    @initialize(chance=CHANCE)
    def first_cause(self, chance):
        self.begin(chance)

    @rule(chance=CHANCE)
    def move(self, chance):
        """Hypothesis leaves most rules out of any one run, and the faults lie where several meet. So there is one."""
        possible = {
            self.begin: True,
            self.stop: len(self.causes) > 1,
            self.edit: not (self.is_edited or self.disk),
            self.roll_out: True,
            self.relearn: True,
            self.decide: alerts(self.shaken).keys() - self.decided.keys(),
            self.undo: self.undoable(),
            self.rename: not self.name,
            self.kill: True,
            self.disk_fails_or_is_back: True,
        }
        chosen = chance.choice([move for move, can in possible.items() if can])
        note(f"{chosen.__name__}, with {self.causes}")
        chosen(chance)
        reached[chosen.__name__] += 1

    def begin(self, chance):
        cause = chance.choice([*TOPICS, *FLOODS])
        if cause not in self.causes and not (cause in FLOODS and set(self.causes) & set(FLOODS)):
            self.causes.append(cause)
        self.send_until_found()

    def stop(self, chance):
        self.causes.remove(cause := chance.choice(self.causes))
        self.alerting.pop(cause, None)
        self.send(TO_RECOVER)
        assert cause not in alerts(self.shaken)

    def edit(self, chance):
        self.is_edited = True
        self.send(2 * TO_ALERT)
        if chance.random() < 0.5:
            self.command(lambda watched, _: watched.monitor.accept(next(iter(watched.open(["prompt"]).values())).id))

    def roll_out(self, chance):
        for watched in self.both:
            watched.revision = replace(watched.revision, revision=f"r{watched.now}-bfloat16")
        self.alerting = {}
        self.send(chance.choice([TO_ALERT, 3 * TO_ALERT]))
        if set(self.causes) - self.decided.keys() - alerts(self.calm).keys():  # the earlier revision's alert is open
            assert set(self.causes) - self.decided.keys() <= {
                subject(one.explanation.request_ids) for one in self.calm.reading.incidents if one.level == "alert"
            }
            self.send_until_found()

    def relearn(self, chance):
        if self.command(lambda watched, _: watched.monitor.relearn()):
            self.send(chance.choice([100, 2 * TO_ALERT]))

    def decide(self, chance):
        cause = chance.choice(sorted(alerts(self.shaken).keys() - self.decided.keys()))
        verdict = chance.choice(["accept", "reject_incident"])
        incidents, name = [alerts(watched)[cause].id for watched in self.both], [f"no {cause}"] * (verdict != "accept")
        if self.command(lambda watched, which: getattr(watched.monitor, verdict)(incidents[which], *name)):
            self.decided[cause] = (verdict, incidents, self.baselines())
            self.send(100)

    def baselines(self):
        return [watched.stream.baseline and watched.stream.baseline.id for watched in self.both]

    def undoable(self):
        """Leaves out what a later baseline has learned, as it should."""
        now = self.baselines()
        return [cause for cause, (verdict, _, then) in self.decided.items() if verdict != "accept" or then == now]

    def undo(self, chance):
        cause = chance.choice(self.undoable())
        if self.command(lambda watched, which: watched.monitor.undo(self.decided[cause][1][which])):
            del self.decided[cause]
            self.alerting.pop(cause, None)
            self.send_until_found()

    def rename(self, chance):
        app = self.calm.stream.apps[0].id
        self.name = "billing" * self.command(lambda watched, _: watched.monitor.rename(app, "billing"))

    def kill(self, chance):
        self.shaken.restart()
        if self.disk:  # what began since the disk failed is found again, under another id
            self.alerting = {}
        self.send_until_found()

    def disk_fails_or_is_back(self, chance):
        if self.disk:
            self.disk = self.disk.close()
            self.send(100)
        else:
            self.disk = ExitStack()
            self.disk.enter_context(failing(self.root / "shaken", chance.choice(list(FAULTS))))


@pytest.mark.parametrize("number", range(int(os.environ.get("PROMISE_SEEDS", "2"))))
def test_decisions_hold_alerts_stay_and_restarts_change_nothing(number):
    reached.clear()
    # Shrinking would take many minutes; a failure lists its steps, which are few.
    chosen = settings(max_examples=5, stateful_step_count=14, phases=[Phase.generate], report_multiple_bugs=False)
    run_state_machine_as_test(seed(number)(Promises), settings=chosen)
    assert {"kill", "roll_out", "decide", "disk_fails_or_is_back"} <= set(reached), reached
