"""Writes the history of each app of one model, adapter and role, across its revisions. No verdict rests on it."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from cachetools import FIFOCache

from latentwatch.apps.history import REST, SOUND, AppHistory, Mark, Period
from latentwatch.apps.routing.groups import Group
from latentwatch.baseline.answers import ALL, EMBEDDED, outcome, symptoms
from latentwatch.baseline.baseline import Baseline
from latentwatch.drift.batch import Batch
from latentwatch.drift.claims import Claim
from latentwatch.drift.detector import Normal
from latentwatch.incidents.incident import UNKNOWN, Kind, Subject
from latentwatch.incidents.tracker import Tracker
from latentwatch.observation import EMBEDDED_SOURCE
from latentwatch.observation.answer import Answer
from latentwatch.signatures.bank import Signatures
from latentwatch.state.app_file import AppFile, StoredApps
from latentwatch.util.clock import Clock

MAX_APPS = 84  # those of a baseline, the new ones and a few that have gone; beyond that, the longest silent goes
MAX_WAITING = 16_384  # requests whose answers are under way
MAX_REVISIONS = 8
RETURNS_AFTER = 3600.0  # seconds without a revision, after which its return is a rollout, if another served meanwhile
SAVE_EVERY = 300.0  # seconds of history that a kill may lose
ACCEPTED = "accepted traffic"
LEAST_GAP, GAPS = 20, 15  # an edit is taken back once it has stayed away for so many requests, and of its usual gaps


@dataclass
class _Edit:
    """Counts an app's requests from the first that had another prompt."""

    edited: int = 0
    others: int = 0  # before the latest of those
    gap: int = 0  # since

    @property
    def is_gone(self) -> bool:
        return self.gap >= max(LEAST_GAP, GAPS * (self.edited + self.others) / self.edited)


class AppHistories:
    def __init__(self, clock: Clock, file: AppFile | None) -> None:
        stored = file.read() if file else StoredApps()
        self.apps = stored.apps  # replaced whole, so any thread may read it
        self._revisions, self._baseline = stored.revisions, stored.baseline
        self._clock = clock
        self._file = file
        self._waiting: FIFOCache[int, str] = FIFOCache(MAX_WAITING)  # the apps of answers to come, by their keys
        self._described: dict[str, tuple[str, str]] = {}  # for each app, by which baseline and signatures
        self._marked: FIFOCache[str, bool] = FIFOCache(4 * MAX_APPS)  # incidents
        self._edits: dict[str, _Edit] = {}  # by app
        self._saved, self._saved_at = self.apps, -math.inf

    def add(self, revision: str, batch: Batch, claims: Sequence[Claim], normal: Normal, tracker: Tracker) -> None:
        if not (normal.router and (batch.groups or batch.late)):
            return
        baseline, apps = normal.router.baseline, dict(self.apps)
        start, end = self._clock.date(batch.times[0] if batch.times else batch.now), self._clock.date(batch.now)
        for app, mark in self._marks(revision, baseline, tracker, start, end):
            for one in apps.keys() & {app} if app else list(apps):
                if mark.what == "rollout" or mark[1:] not in [known[1:] for known in apps[one].marks]:
                    apps[one] = apps[one].marked(mark)
        claimed, names = _claimed(claims, tracker)
        kinds, answers = self._count(batch, baseline, claimed)
        for app in kinds.keys() | answers.keys():
            history = self._describe(app, apps.get(app) or AppHistory(), baseline, normal.signatures)
            counts, found = kinds[app], answers[app]
            outcomes = Counter(outcome(symptoms(answer, embedded)) for answer, embedded in found)
            tokens, entropy = sum(one.tokens for one, _ in found), sum(one.early_entropy for one, _ in found)
            history = history.adding(Period(start, end, dict(counts), dict(outcomes), tokens, entropy))
            if fresh := {key: names[key] for key in names.keys() & counts if history.names.get(key) != names[key]}:
                history = replace(history, names=history.names | fresh)
            apps[app] = history
        for app in self._reverted(batch):
            prompts = [mark for mark in apps[app].marks if mark.what in ("prompt", "reverted")]
            if prompts and prompts[-1].what == "prompt":
                apps[app] = apps[app].marked(Mark(end, "reverted", prompts[-1].id))
        while len(apps) > MAX_APPS:
            del apps[gone := min(apps, key=lambda app: apps[app].periods[-1].end)]
            self._described.pop(gone, None)
        self.apps = apps

    def save(self, now: float | None = None) -> None:
        """With `now`, only if that is due."""
        if self.apps is self._saved or (now is not None and now - self._saved_at < SAVE_EVERY):
            return
        self._saved_at = self._saved_at if now is None else now
        if self._file and self._file.write(StoredApps(1, self.apps, self._revisions, self._baseline)):
            self._saved = self.apps

    def _marks(
        self, revision: str, baseline: Baseline, tracker: Tracker, start: float, end: float
    ) -> Iterator[tuple[str, Mark]]:
        """Yields what has changed, each with its app, or with "" for all."""
        latest = max(self._revisions.values(), default=-math.inf)
        if latest - self._revisions.pop(revision, -math.inf) > RETURNS_AFTER:
            yield "", Mark(start, "rollout", revision)
        self._revisions = dict([*self._revisions.items(), (revision, end)][-MAX_REVISIONS:])
        if not baseline.info.provisional:
            if self._baseline not in ("", baseline.info.id):
                self._edits = {}  # it may have learned them
                yield "", Mark(start, "baseline", baseline.info.id)
            self._baseline = baseline.info.id
        for incident in (one.incident for kind in (Kind.PROMPT, Kind.MODEL) for one in tracker.of(kind)):
            if incident.lineage not in self._marked:
                self._marked[incident.lineage] = True
                yield incident.app, Mark(start, str(incident.kind), incident.lineage)

    def _reverted(self, batch: Batch) -> Iterator[str]:
        """Yields the apps whose requests have gone back to the baseline's prompt."""
        for group in batch.groups:
            for app, variant in (
                zip(group.apps, group.variants, strict=True) if self._edits or any(group.variants) else ()
            ):
                if variant and variant.edit_of and variant.app:
                    edit = self._edits.get(app, _Edit())
                    self._edits[app] = _Edit(edit.edited + 1, edit.others + edit.gap)
                elif app in self._edits:
                    self._edits[app].gap += 1
                    if self._edits[app].is_gone:
                        del self._edits[app]
                        yield app

    def _count(
        self, batch: Batch, baseline: Baseline, claimed: dict[int, str]
    ) -> tuple[dict[str, Counter[str]], dict[str, list[tuple[Answer, bool]]]]:
        """Gives each app's requests by kind, and its answers, with whether they are the embedded engine's."""
        kinds: dict[str, Counter[str]] = defaultdict(Counter)
        answers = defaultdict(list)
        for group in batch.groups:
            for (seen, _, serial), app, key in zip(group.requests, group.apps, _keys(group, baseline), strict=True):
                kinds[app][claimed.get(serial, key)] += 1
                if seen.answer:
                    answers[app].append((seen.answer, seen.source == EMBEDDED_SOURCE))
                elif seen.answer_key:
                    self._waiting[seen.answer_key] = app
        for late, _ in batch.late:
            if late.key in self._waiting:
                answers[self._waiting.pop(late.key)].append((late.answer, False))
        return kinds, answers

    def _describe(self, app: str, history: AppHistory, baseline: Baseline, signatures: Signatures | None) -> AppHistory:
        """Names the kinds of a baseline that is new to the app, and notes what is usual in it."""
        if self._described.get(app) == (using := (baseline.info.id, signatures.id if signatures else "")):
            return history
        self._described[app], kinds, counts = using, baseline.kinds.get(app), baseline.answers.get(app, {})
        shares = {_key(baseline, place): share for place, share in enumerate(kinds.shares.tolist() if kinds else ())}
        topics = map(signatures.topic, kinds.prompts) if kinds and signatures else ()
        names = {key: topic for key, topic in zip(shares, topics, strict=False) if topic}
        usual: dict[str, float] = defaultdict(float)
        for name, count in counts.items() if counts.get(ALL) else ():
            usual[outcome([ALL, name])] += count / counts[ALL]
        usual.pop(SOUND, None)  # each answer counts under its settings too
        is_known = counts.get(ALL) and not counts.get(EMBEDDED)  # the embedded engine's limits are not production's
        answers = usual | {SOUND: max(1 - sum(usual.values()), 0.0)} if is_known else {}
        return replace(history, names=history.names | names, baseline_kinds=shares, baseline_answers=dict(answers))


def _claimed(claims: Sequence[Claim], tracker: Tracker) -> tuple[dict[int, str], dict[str, str]]:
    """Gives the requests that are of no kind of the baseline a kind of their own: keys by serial, and names by key."""
    keys: dict[int, str] = {}
    names, incidents = {ACCEPTED: ACCEPTED}, tracker.open
    for claim in claims:
        if claim.is_wholesale or not (claim.is_accepted or claim.owner in incidents):
            continue
        key = ACCEPTED
        if isinstance(claim.owner, Subject):
            incident = incidents[claim.owner].incident
            key, what = incident.lineage, "attack" if incident.kind == Kind.ATTACK else "new"
            names[key] = f"{what}: incident {key}" if incident.label == UNKNOWN else f"{what}: {incident.label}"
        keys |= dict.fromkeys(claim.serials, key)
    return keys, names


def _keys(group: Group, baseline: Baseline) -> list[str]:
    keys, points = [REST] * len(group.apps), group.placed.points
    for app in set(group.apps) & baseline.kinds.keys():
        kinds, rows = baseline.kinds[app], [row for row, one in enumerate(group.apps) if one == app]
        if kinds.origin.shape == points.shape[1:]:
            for row, place in zip(rows, kinds.assign(points[rows]).tolist(), strict=True):
                keys[row] = _key(baseline, place)
    return keys


def _key(baseline: Baseline, place: int) -> str:
    return f"{baseline.info.id[:4]}-{place + 1}"
