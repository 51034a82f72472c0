"""Says what is usual in each app's answers: by the baseline, by what was accepted, or by a sound server's bounds."""

from __future__ import annotations

from latentwatch.apps.app import OTHER_APPS, WHOLE_STREAM
from latentwatch.baseline.answers import ALL, EMBEDDED, Counts, breaks_bound, symptom, tally
from latentwatch.baseline.baseline import Baseline
from latentwatch.baseline.census import FULL
from latentwatch.baseline.patterns import Symptoms
from latentwatch.drift.counting import upper_bound
from latentwatch.drift.coverage import Cover
from latentwatch.drift.detector import Normal
from latentwatch.util.formats import percent

CERTAIN = 1e7  # answers that a known bound counts for, so that it gets no margin
LEAST_FIRST_ANSWERS = 300  # of an app that the baseline has no counts for; fewer would leave a wide margin for good


class UsualAnswers:
    """An app that the baseline has no counts for gets them from its first answers, once."""

    def __init__(self) -> None:
        self._baseline: Baseline | None = None
        self.own: dict[str, Counts] = {}  # what the baseline lacks
        self._first: dict[str, Counts] = {}
        self._accepted: list[dict[str, Counts]] = []
        self._embedded = False  # the present traffic is
        self._rates: dict[tuple[str, str], tuple[float, float]] = {}

    @property
    def is_known(self) -> bool:
        return any(map(self._counts, {*self.own, *self._stored}))

    def use(self, normal: Normal) -> None:
        """Takes up a baseline's counts, and the supplement's.

        An app keeps its counts if the new baseline has none, as when an incident kept its answers out.
        """
        before, supplement, router = self._stored, normal.supplement, normal.router
        self._baseline, self._rates = router.baseline if router else None, {}
        apps = (router.apps() or [WHOLE_STREAM]) if router else []
        is_same = self._baseline and self._baseline.info.id == supplement.baseline
        own = {app: counts for app, counts in before.items() if app not in self._stored}
        own |= {app: counts for app, counts in supplement.answers.items() if is_same or app not in self._stored}
        self.own = {app: counts for app, counts in own.items() if app in apps}
        self._first = {app: counts for app, counts in self._first.items() if app in apps}
        self._accepted = [symptoms.counts for _, symptoms in normal.decisions.accepted(Symptoms)]

    def expect(self, embedded: bool) -> None:
        """Says where the traffic comes from. Counts from the embedded engine are not those of a server."""
        if embedded != self._embedded:
            self._embedded, self._first, self._rates = embedded, {}, {}

    def learn(self, app: str, names: list[str], is_straggler: bool) -> bool:
        """Takes an answer if it still needs it, and tells whether it did.

        A straggler began before the baseline did. Those are the long answers, which the baseline is short of.
        """
        counts = self._counts(app)
        if not self._baseline or app == OTHER_APPS or (self._baseline.info.provisional and not counts):
            return False
        if not counts:
            tally(first := self._first.setdefault(app, {}), names)
            if first[ALL] >= self._first_needed(app):
                self.own[app], self._rates = self._first.pop(app), {}
        elif is_straggler:
            self.own[app], self._rates = dict(counts), {}
            tally(self.own[app], names)
        return not counts or is_straggler

    def bound(self, app: str, name: str, among_all: bool = False) -> float:
        """Bounds a symptom's share of an app's healthy answers. `among_all` apps, less could have been missed."""
        hits, answers = self._known(app, name)
        times = (
            max(sum(self._counts(one).get(ALL, 0) for one in {*self.own, *self._stored}) / max(answers, 1), 1)
            if among_all
            else 1
        )
        return upper_bound(hits * times, max(answers * times, 1), symptom(name).swing)

    def share(self, app: str, name: str) -> float:
        hits, answers = self._known(app, name)
        return hits / max(answers, 1)

    def knows(self, app: str, name: str) -> bool:
        return self._known(app, name)[1] > 0

    def cover(self, app: str) -> Cover:
        """Says how far answers must rise before they can alert. A share cannot rise beyond 1."""
        if not self._counts(app):
            return Cover("Loops, cuts and other settings would go unseen.", "answers_unknown", app)
        least = {name: self.bound(app, name) for name in ("loop", "empty", "limit")}
        if full := [symptom(name).what for name, share in least.items() if share >= 0.99]:
            return Cover(
                f"Most of the baseline's answers {full[0]}, so more would go unseen.", "answers_saturated", app
            )
        shares = (f"{symptom(name).label} {percent(share)}" for name, share in least.items())
        return Cover(f"a rise beyond {', '.join(shares)}", app=app)

    @property
    def _stored(self) -> dict[str, Counts]:
        return self._baseline.answers if self._baseline else {}

    def _counts(self, app: str) -> Counts:
        counts = self.own.get(app) or self._stored.get(app, {})
        return counts if (EMBEDDED in counts) == self._embedded else {}

    def _known(self, app: str, name: str) -> tuple[float, float]:
        if (app, name) not in self._rates:
            self._rates[app, name] = self._rate(app, name)
        return self._rates[app, name]

    def _rate(self, app: str, name: str) -> tuple[float, float]:
        counts, bound = self._counts(app), symptom(name).bound
        is_bound = bound is not None and not breaks_bound(name, counts)
        known = [((bound or 0.0) * CERTAIN, CERTAIN) if is_bound else (counts.get(name, 0), counts.get(ALL, 0))]
        for apps in self._accepted:
            if name in (accepted := apps.get(app, {})):
                known.append((accepted[name], accepted[ALL]))
        return max(known, key=lambda pair: pair[0] / max(pair[1], 1))

    def _first_needed(self, app: str) -> float:
        """Gives the app's part of as many answers as fill a census."""
        assert self._baseline
        learned = {found.app.id: found.requests / self._baseline.info.requests for found in self._baseline.apps}
        return max(FULL * learned.get(app, not learned), LEAST_FIRST_ANSWERS)
