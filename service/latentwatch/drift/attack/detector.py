"""Detects the kind `attack`: an app's requests match a signature more often than they usually do.

It needs no baseline. It reads each batch first, and claims an open incident's requests, so that one attack is one
incident.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from latentwatch.baseline.patterns import Attack, Serving, Topic
from latentwatch.baseline.supplement import Supplement
from latentwatch.drift.attack.counts import MatchCounts
from latentwatch.drift.attack.matching import REJECTED, Matcher, Scored, is_cluster
from latentwatch.drift.attack.rates import SWING
from latentwatch.drift.batch import Batch
from latentwatch.drift.claims import Claim, Verdict
from latentwatch.drift.coverage import OFF, Cover
from latentwatch.drift.detector import Context, Detector, Normal, Result
from latentwatch.drift.explanation import Tally
from latentwatch.drift.gauges import Gauges
from latentwatch.incidents.findings import Ended, Evidence, Sighting, Update
from latentwatch.incidents.incident import EndReason, Explanation, Kind, Movement, Subject
from latentwatch.util.formats import percent

NOTICE = 10.0  # the log-likelihood ratio that opens an incident; lower is sooner, and more often false
CLEAR = 1.15  # of a threshold: weaker matches do not count towards an alert; lower pages for more harmless look-alikes
LEAST_RATE = 1 / 4000  # of the app's requests must go on matching, or an incident ends; less keeps it open for longer
FADED = 4.0  # times below its rate so far, an attack counts as over; more keeps its incident open for longer
PREFERRED = 1.6  # times its score, for an open incident's signature; more lets it take in a different attack
TOO_USUAL = 0.05  # of an app's requests: a shape that was learned at this rate may be an attack that came first
PATIENCE = 3600.0  # seconds for which an incident waits for signatures that are being built again


@dataclass(repr=False)
class _Following:
    """An open incident. Its subject's key is its signature."""

    rate: float = 0.0  # of the app's requests
    label: str = ""
    is_alert: bool = False
    tally: Tally = field(default_factory=Tally)


class AttackDetector(Detector):
    kinds = (Kind.ATTACK,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._matcher = Matcher(self.normal, context.clock)
        self._counts = MatchCounts()
        self._signed_at: float | None = None  # when it last had signatures, or else began
        self._following: dict[Subject, _Following] = {}
        self._rejected: dict[tuple[str | None, str], str] = {}  # the operators' names; a cluster's holds in any app

    def use(self, normal: Normal) -> None:
        super().use(normal)
        self._matcher = Matcher(normal, self.context.clock, self._matcher)
        self._counts.use(normal)
        self._rejected = {(one.app, attack.signature): one.name for one, attack in normal.decisions.rejected(Attack)}
        self._rejected |= {(None, REJECTED + one.incident): one.name for one, _ in normal.decisions.rejected(Topic)}

    def detect(self, batch: Batch, claims: Sequence[Claim]) -> Iterator[Result]:
        self._signed_at = batch.now if self.normal.signatures or self._signed_at is None else self._signed_at
        yield from self._follow_open(batch, is_overdue=batch.now - self._signed_at > PATIENCE)
        # A rejected `traffic` incident keeps its own requests until it ends.
        rejections = (self.normal.decisions.about(one.incident.lineage) for one in batch.open(Kind.TRAFFIC).values())
        still_open, apps = {REJECTED + rejection.incident for rejection in rejections if rejection}, {}
        for scored in self._matcher.score(batch):
            self._counts.add_request(scored.app)
            apps[scored.app] = scored.member.serial
            if scored.near or self._following:
                yield from self._judge(scored, still_open)
        for subject, following in self._following.items():
            if subject.app in apps:
                explanation = self._explain(subject, apps[subject.app]) if following.tally.members else None
                yield Update(subject, explanation, Attack(subject.key, following.rate))
        self._counts.forget_departed_apps()

    def show(self, gauges: Gauges, now: float) -> None:
        attacked = {subject.app for subject in self._following}
        for name, evidence in self._counts.strongest():
            gauges.add_scores(name, {"attack": min(max(evidence / NOTICE, float(name in attacked)), 100.0)})

    def cover(self, apps: Sequence[str], now: float) -> Iterator[Cover]:
        if not (signatures := self.normal.signatures):
            is_wanted = self.context.settings.is_live or any(map(is_of_a_shape, self._following))
            yield Cover("Without signatures, no attack shape is looked for.", "signatures" if is_wanted else OFF)
            return
        changes = self.normal.decisions.accepted(Serving)
        if any(one.time > signatures.created and change.moves_prompts for one, change in changes):
            yield Cover("Its signatures are of the weights or the template before.", "signatures_stale")
            return
        for app in apps:
            usual, shape = self._counts.most_usual(app)
            if usual >= TOO_USUAL:
                yield Cover(f"Requests like {shape!r} count as usual, at {percent(usual)}.", "attack_is_usual", app)
            else:
                yield Cover(f"a known shape in {percent(max(SWING * usual, LEAST_RATE))} of its requests", app=app)

    def add_to(self, supplement: Supplement) -> Supplement:
        return replace(supplement, first_matches=self._counts.first_matches())

    def _follow_open(self, batch: Batch, is_overdue: bool) -> Iterator[Ended]:
        """Takes up the open incidents, and ends those that the signatures and decisions leave no ground for."""
        before, self._following, signatures = self._following, {}, self.normal.signatures
        for subject, tracked in batch.open(Kind.ATTACK).items():
            rate = tracked.pattern.rate if isinstance(tracked.pattern, Attack) else 0.0
            if is_cluster(subject.key):
                is_lost = (None, subject.key) not in self._rejected
            else:
                is_lost = subject.key not in signatures.shapes if signatures else is_overdue
            if self._is_accepted(subject, rate) and not tracked.incident.rejected:
                yield Ended(subject, EndReason.ACCEPTED)
            elif is_lost:
                yield Ended(subject, EndReason.NOT_WATCHED)
            else:
                tally = before[subject].tally if subject in before else Tally()
                self._following[subject] = _Following(rate, tracked.incident.label, tracked.is_alert, tally)
        for subject in before.keys() - self._following.keys():  # its evidence would open it again
            self._counts.reset(subject.app, subject.key)

    def _is_accepted(self, subject: Subject, rate: float) -> bool:
        return SWING * self._counts.accepted.get((subject.app, subject.key), 0.0) > rate

    def _judge(self, scored: Scored, still_open: Collection[str]) -> Iterator[Result]:
        """Counts a request's match, opens an incident if that is due, and weighs it for its app's open ones."""
        subjects = [one for one in self._following if one.app == scored.app]
        subjects = [one for one in subjects if self.normal.signatures or is_cluster(one.key)]
        signature, score = self._choose(scored, [subject.key for subject in subjects], still_open)
        own, serials = Subject(Kind.ATTACK, scored.app, signature), [scored.member.serial]
        is_new = score >= 1 and self._counts.add_match(scored, signature, score, own in self._following)
        if score >= 1 and own in subjects:
            self._following[own].tally.add(scored.member._replace(typicality=score))
        elif score >= 1 and self._is_due(scored, signature):
            yield from self._sight(own, scored)
        if own in self._following:
            yield Claim(own, serials, scores=[score])
        elif (scored.app, signature) in self._rejected:
            yield Claim(Verdict(Kind.ATTACK, accepted=False), serials)
        elif (scored.app, signature) in self._counts.accepted:
            yield Claim(Verdict(Kind.ATTACK, accepted=True), serials)
        for subject in subjects:
            following, rate = self._following[subject], self._counts.rate(scored.app, subject.key)
            counts = subject == own and (score >= 1 if following.is_alert else is_new and score >= CLEAR)
            following.rate = (counts and rate.lately()) or following.rate
            due = max(SWING * rate.usual, following.rate / FADED, LEAST_RATE)
            yield Evidence(subject, scored.at, 2.0 * counts, steps=due + counts)

    def _choose(self, scored: Scored, following: Collection[str], still_open: Collection[str]) -> tuple[str, float]:
        """Picks a request's signature, and returns it with the request's best score.

        Signatures overlap, so those of open incidents are preferred, which keeps one attack from opening several.
        """
        near = {name: score for name, score in scored.near.items() if name not in still_open}
        ranked = (
            (self._name(scored.app, name) != name, score * (PREFERRED if name in following else 1), name)
            for name, score in near.items()
            if score >= 1 or name in following
        )
        return max(ranked, default=("",))[-1], max(near.values(), default=0.0)

    def _is_due(self, scored: Scored, signature: str) -> bool:
        rate = self._counts.rate(scored.app, signature)
        return self._counts.evidence(scored, signature) >= NOTICE and rate.lately() > SWING * rate.usual

    def _sight(self, subject: Subject, scored: Scored) -> Iterator[Result]:
        rate, label = self._counts.rate(subject.app, subject.key), self._name(subject.app, subject.key)
        tally = Tally(match.member for match in rate.since_onset())
        self._following[subject] = _Following(rate.lately(), label, False, tally)
        explanation = self._explain(subject, scored.member.serial)
        yield Sighting(subject, scored.at, explanation, Attack(subject.key, rate.lately()), label)
        yield Claim(subject, [member.serial for member in tally.members])

    def _explain(self, subject: Subject, serial: int) -> Explanation:
        following, rate = self._following[subject], self._counts.rate(subject.app, subject.key)
        usual = percent(rate.usual) if rate.usual else "next to none"
        moved = Movement("matches", "", "up", f"{percent(rate.lately())} of the app's requests, where {usual} is usual")
        return following.tally.explain(serial, f"match the signature {following.label!r}", [moved])

    def _name(self, app: str, signature: str) -> str:
        return self._rejected.get((app, signature)) or self._rejected.get((None, signature)) or signature


def is_of_a_shape(subject: Subject) -> bool:
    """Tells whether only the model's signatures can follow this incident."""
    return subject.kind == Kind.ATTACK and not is_cluster(subject.key)
