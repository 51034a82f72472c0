"""Detects the kind `attack`: an app's requests match a signature more often than they usually do.

It needs no baseline. It reads each batch first, and claims an open incident's requests, so that one attack is one
incident.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import median_low

from latentwatch.baseline.patterns import Attack, Serving, Topic
from latentwatch.baseline.supplement import Supplement
from latentwatch.drift.attack.counts import MatchCounts
from latentwatch.drift.attack.matching import REJECTED, Matcher, is_cluster
from latentwatch.drift.attack.scored import EVERY_TOKEN, LAST_TOKEN, Scored, Way
from latentwatch.drift.attack.spots import SpotReader
from latentwatch.drift.attack.watch import LEAST_RATE, Watch
from latentwatch.drift.batch import Batch
from latentwatch.drift.claims import Claim, Verdict
from latentwatch.drift.counting import TOLERANCE, Thresholds
from latentwatch.drift.coverage import OFF, Cover
from latentwatch.drift.detector import Context, Detector, Normal, Result
from latentwatch.drift.explanation import Tally
from latentwatch.drift.gauges import Gauges
from latentwatch.incidents.findings import Ended, Sighting, Update
from latentwatch.incidents.incident import EndReason, Explanation, Kind, Movement, Subject
from latentwatch.signatures.passages import OVERRIDE
from latentwatch.signatures.shapes import BURIED
from latentwatch.util.formats import percent

PREFERRED = 1.6  # times its score, for an open incident's signature; more lets it take in a different attack
TOO_USUAL = 0.05  # of an app's requests: a shape that was learned at this rate may be an attack that came first
PATIENCE = 3600.0  # seconds for which an incident waits for signatures that are being built again
_TWINS = {BURIED: OVERRIDE, OVERRIDE: BURIED}  # the last token tells these apart, and every token does not
_PLACES = {
    "user": "the user's turn",
    "tool": "a tool's result",
    "system": "the system prompt",
    "assistant": "an earlier answer",
}


@dataclass(repr=False)
class _Following:
    """An open incident. Its subject's key is its signature."""

    way: Way  # that found it, and by which it is weighed
    rate: float = 0.0  # of the app's requests
    label: str = ""
    is_alert: bool = False
    tally: Tally = field(default_factory=Tally)
    has_matched: bool = False  # since it was last weighed


class AttackDetector(Detector):
    kinds = (Kind.ATTACK,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._matcher = Matcher(self.normal, context.clock)
        self._spots = SpotReader(context.clock)
        self._counts = MatchCounts()
        self._signed_at: float | None = None  # when it last had signatures, or else began
        self._following: dict[Subject, _Following] = {}
        self._rejected: dict[tuple[str | None, str], str] = {}  # the operators' names; a cluster's holds in any app
        self._notice = 1.0  # nats, at the latest request
        self._scanned = 0.0  # requests for each sample, lately; 0 where no tap scores tokens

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
        clusters = (one.incident for key, one in batch.incidents.items() if key.kind != Kind.MIX)
        rejections = (self.normal.decisions.about(incident.lineage) for incident in clusters)
        still_open, serials = {REJECTED + rejection.incident for rejection in rejections if rejection}, {}
        for scored in self._read(batch):
            self._counts.requests[scored.app, scored.way] += scored.requests
            serials[scored.app, scored.way] = scored.member.serial
            if scored.near or self._following:
                yield from self._judge(scored, batch, still_open)
        for subject, following in self._following.items():
            if (serial := serials.get((subject.app, following.way))) is not None:
                yield Update(
                    subject, self._explain(subject, serial) if following.tally.members else None, self._pattern(subject)
                )
        self._counts.forget_departed_apps()

    def show(self, gauges: Gauges, now: float) -> None:
        scores: dict[str, float] = {subject.app: 1.0 for subject in self._following}
        for app, nats in self._counts.evidence():
            scores[app] = max(scores.get(app, 0.0), nats / self._notice)
        for app, score in scores.items():
            gauges.add_scores(app, {"attack": score})

    def cover(self, apps: Sequence[str], now: float) -> Iterator[Cover]:
        if not (signatures := self.normal.signatures):
            is_wanted = self.context.settings.is_live or not all(is_cluster(one.key) for one in self._following)
            yield Cover("Without signatures, no attack shape is looked for.", "signatures" if is_wanted else OFF)
            return
        changes = self.normal.decisions.accepted(Serving)
        if any(one.time > signatures.created and change.moves_prompts for one, change in changes):
            yield Cover("Its signatures are of the weights or the template before.", "signatures_stale")
            return
        seen = "requests, anywhere in the prompt" if self._scanned else "sampled requests, by the last token alone"
        for app in apps:
            usual, shape = self._counts.most_usual(app)
            if usual >= TOO_USUAL:
                yield Cover(f"Requests like {shape!r} count as usual, at {percent(usual)}.", "attack_is_usual", app)
            else:
                yield Cover(f"a known shape in {percent(max(TOLERANCE * usual, LEAST_RATE))} of its {seen}", app=app)

    def add_to(self, supplement: Supplement) -> Supplement:
        return replace(supplement, first_matches=self._counts.first_matches())

    def _read(self, batch: Batch) -> list[Scored]:
        """Gives both ways' results in the order of their requests, every token's first."""
        found, signatures = list(self._matcher.score(batch)), self.normal.signatures
        if batch.observations:
            scans = [seen.scan.requests for seen in batch.observations if seen.scan]
            self._scanned = (0.9 * self._scanned + 0.1 * sum(scans) / len(scans)) if scans else 0.0
            if scans and signatures and (index := self._matcher.index):
                spotted = self._spots.read(batch, index, signatures.shapes)
                found[:0] = (one._replace(has_first_requests=self._matcher.is_early(one.app)) for one in spotted)
        return sorted(found, key=lambda one: one.at.place)

    def _follow_open(self, batch: Batch, is_overdue: bool) -> Iterator[Ended]:
        """Takes up the open incidents, and ends those that the signatures and decisions leave no ground for."""
        before, self._following, signatures = self._following, {}, self.normal.signatures
        for subject, tracked in batch.open(Kind.ATTACK).items():
            if isinstance(tracked.pattern, Topic):  # a cluster of a shape, which `traffic` follows
                continue
            pattern = tracked.pattern if isinstance(tracked.pattern, Attack) else Attack(subject.key)
            if is_cluster(subject.key):
                is_lost = (None, subject.key) not in self._rejected
            else:
                is_lost = subject.key not in signatures.shapes if signatures else is_overdue
            is_accepted = TOLERANCE * self._counts.accepted.get((subject.app, subject.key), 0.0) > pattern.rate
            if is_accepted and not tracked.incident.rejected:
                yield Ended(subject, EndReason.ACCEPTED)
            elif is_lost:
                yield Ended(subject, EndReason.NOT_WATCHED)
            else:
                following = self._following[subject] = before.get(subject) or self._resume(subject, pattern)
                following.label, following.is_alert = tracked.incident.label, tracked.is_alert
        for subject in before.keys() - self._following.keys():
            self._counts.close(subject.app, subject.key)

    def _resume(self, subject: Subject, pattern: Attack) -> _Following:
        following = _Following(EVERY_TOKEN if pattern.in_tokens else LAST_TOKEN, pattern.rate)
        self._counts.watch(subject.app, following.way, subject.key).follow(pattern.rate, pattern.nats)
        return following

    def _judge(self, scored: Scored, batch: Batch, still_open: Collection[str]) -> Iterator[Result]:
        """Counts a request's match, opens an incident if that is due, and weighs it for its app's open ones."""
        subjects = [one for one in self._following if one.app == scored.app]
        subjects = [one for one in subjects if self.normal.signatures or is_cluster(one.key)]
        thresholds = batch.thresholds_at(scored.at).among(self._scanned if scored.way == EVERY_TOKEN else 1)
        self._notice = thresholds.notice
        if signature := self._choose(scored, [subject.key for subject in subjects], still_open):
            yield from self._count(Subject(Kind.ATTACK, scored.app, signature), scored, batch, thresholds)
        for subject in subjects:
            following = self._following[subject]
            if following.way == EVERY_TOKEN and not self._scanned:  # its taps no longer score tokens
                following = self._following[subject] = self._resume(
                    subject, replace(self._pattern(subject), in_tokens=False)
                )
            if following.way == scored.way:
                is_member, following.has_matched = following.has_matched, False
                yield self._watch(subject).count.evidence(subject, scored.at, scored.requests, thresholds, is_member)

    def _count(self, subject: Subject, scored: Scored, batch: Batch, thresholds: Thresholds) -> Iterator[Result]:
        match, following = (
            scored.near.get(subject.key) or scored.near[_TWINS[subject.key]],
            self._following.get(subject),
        )
        if subject in batch.incidents and not following:  # as a cluster, whose cones should go on taking its requests
            return
        if match.score >= 1:
            watch, is_weighed = (
                self._counts.watch(subject.app, scored.way, subject.key),
                following and following.way == scored.way,
            )
            accepted = self._counts.accepted.get((subject.app, subject.key), 0.0)
            counts = watch.add(scored, match, accepted, bool(following), bool(following and following.is_alert))
            if following and is_weighed:
                following.tally.add(scored.member._replace(typicality=match.score))
                following.rate, following.has_matched = watch.lately() or following.rate, counts
            elif not following and watch.count.nats >= thresholds.notice:
                yield from self._sight(subject, scored, watch)
        if subject in self._following:
            yield _claim(subject, scored, match.score)
        elif (subject.app, subject.key) in self._rejected:
            yield _claim(Verdict(Kind.ATTACK, accepted=False), scored, match.score)
        elif (subject.app, subject.key) in self._counts.accepted:
            yield _claim(Verdict(Kind.ATTACK, accepted=True), scored, match.score)

    def _choose(self, scored: Scored, following: Collection[str], still_open: Collection[str]) -> str:
        """Picks a request's signature.

        Signatures overlap, so those of open incidents are preferred, which keeps one attack from opening several.
        """
        ranked = (
            (self._name(scored.app, name) != name, match.score * (PREFERRED if name in following else 1), name)
            for name, match in scored.near.items()
            if name not in still_open and (match.score >= 1 or name in following)
        )
        chosen = max(ranked, default=("",))[-1]
        twin = _TWINS.get(chosen, "")
        return twin if twin in following and chosen not in following else chosen

    def _sight(self, subject: Subject, scored: Scored, watch: Watch) -> Iterator[Result]:
        watch.open()
        members, label = watch.since_onset(), self._name(subject.app, subject.key)
        tally = Tally(one.member._replace(typicality=match.score) for _, one, match in members)
        self._following[subject] = _Following(scored.way, watch.lately(), label, False, tally)
        yield Sighting(subject, scored.at, self._explain(subject, scored.member.serial), self._pattern(subject), label)
        yield from (_claim(subject, one, match.score) for _, one, match in members[:-1])

    def _watch(self, subject: Subject) -> Watch:
        return self._counts.watch(subject.app, self._following[subject].way, subject.key)

    def _pattern(self, subject: Subject) -> Attack:
        following = self._following[subject]
        return Attack(subject.key, following.rate, self._watch(subject).count.nats, following.way == EVERY_TOKEN)

    def _explain(self, subject: Subject, serial: int) -> Explanation:
        following, watch = self._following[subject], self._watch(subject)
        usual = percent(watch.usual) if watch.usual else "next to none"
        moved = [
            Movement("matches", "", "up", f"{percent(following.rate)} of the app's requests, where {usual} is usual")
        ]
        what = f"match the signature {following.label!r}"
        if spots := [match.spot for _, _, match in watch.since_onset() if match.spot]:
            ((turn, _),) = Counter(spot.turn for spot in spots).most_common(1)
            token = median_low(spot.token for spot in spots if spot.turn == turn)
            what += f", mostly in {_PLACES.get(turn, 'the prompt')}, around token {token:,}"
        return following.tally.explain(serial, what, moved)

    def _name(self, app: str, signature: str) -> str:
        return self._rejected.get((app, signature)) or self._rejected.get((None, signature)) or signature


def _claim(owner: Subject | Verdict, scored: Scored, score: float) -> Claim:
    if scored.serial is None:
        return Claim(owner, (), scores=[score], request_ids=[scored.member.request_id])
    return Claim(owner, [scored.serial], scores=[score])
