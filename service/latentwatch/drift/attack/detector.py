"""Detects the kind `attack`: an app's requests match a signature more often than they usually do.

It needs no baseline. It reads each batch first, and hides an open incident's requests from the traffic detector, so
that one attack is one incident.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from latentwatch.apps.routing.router import Router
from latentwatch.baseline.decisions import Pattern
from latentwatch.drift.attack.counts import MatchCounts
from latentwatch.drift.attack.matching import REJECTED, Matcher, Scored, is_cluster
from latentwatch.drift.attack.rates import SWING, MatchRate
from latentwatch.drift.batch import Batch
from latentwatch.drift.detector import Context, Detector, Gauges
from latentwatch.drift.explanation import Tally
from latentwatch.incidents.escalation import Pace
from latentwatch.incidents.incident import EndReason, Explanation, Kind, Movement
from latentwatch.incidents.tracker import Entry
from latentwatch.util.formats import percent

NOTICE = 10.0  # the log-likelihood ratio that opens an incident; lower is sooner, and more often false
CLEAR = 1.15  # of a threshold: weaker matches do not count towards an alert; lower pages for more harmless look-alikes
LEAST_RATE = 1 / 4000  # of the app's requests must go on matching, or an incident ends; less keeps it open for longer
FADED = 4.0  # times below its rate so far, an attack counts as over; more keeps its incident open for longer
PREFERRED = 1.6  # times its score, for an open incident's signature; more lets it take in a different attack
PATIENCE = 3600.0  # seconds for which an incident waits for signatures that are being built again


class AttackDetector(Detector):
    kinds = (Kind.ATTACK,)
    pace = Pace(steps=1)  # one match, or the requests among which one is due

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._matcher = Matcher(None, None, context.clock)
        self._counts = MatchCounts()
        self._signed_at: float | None = None  # when it last had signatures, or else began
        self._tallies: dict[Entry, Tally] = {}
        self._rejected: dict[tuple[str | None, str], str] = {}  # the operators' names; a cluster's holds in any app

    def use(self, router: Router | None) -> None:
        super().use(router)
        self._counts.use(router)
        self._rejected = {}
        for decision in router.baseline.decisions if router else ():
            if not decision.accepted and decision.pattern.signature:
                self._rejected[decision.app, decision.pattern.signature] = decision.name
            elif not decision.accepted and decision.pattern.clusters:
                self._rejected[None, REJECTED + decision.incident] = decision.name
        self._start_matching()
        self._counts.forget_departed_apps()

    def update(self, batch: Batch) -> None:
        if self.context.signatures() is not self._matcher.signatures:
            self._start_matching()
        self._signed_at = batch.now if self._matcher.signatures or self._signed_at is None else self._signed_at
        if batch.now - self._signed_at > PATIENCE:
            self.ledger.end_all(EndReason.NOT_WATCHED, is_of_a_shape)
        for scored in self._matcher.score(batch):
            self._counts.add_request(scored.app)
            if scored.near or self.ledger.open:
                self._judge(batch, scored)
        self._forget_ended()
        self._counts.forget_departed_apps()

    def show(self, gauges: Gauges, now: float) -> None:
        for name, evidence in self._counts.strongest():
            least = 1.0 if self.ledger.of(Kind.ATTACK, name) else 0.0
            gauges.add_scores(name, {"attack": min(max(evidence / NOTICE, least), 100.0)})

    def acceptance(self, entry: Entry) -> Pattern | None:
        return entry.pattern

    def _start_matching(self) -> None:
        """Takes up the present signatures and decisions, and ends the incidents that those leave no ground for."""
        before, signatures = self._matcher.signatures, self.context.signatures()
        self._matcher = Matcher(signatures, self.router, self.context.clock)
        shapes = set(signatures.shapes if signatures else ())
        self._counts.begin(shapes.difference(before.shapes if before else ()))
        known = {*shapes, *(signature for app, signature in self._rejected if app is None)}
        for entry in self.incidents:
            signature = entry.pattern.signature
            if SWING * self._counts.accepted.get((entry.incident.app, signature), 0.0) > entry.pattern.match_rate:
                self.ledger.end(entry, EndReason.ACCEPTED)
            elif signature not in known and (signatures if is_of_a_shape(entry) else self.router):
                self.ledger.end(entry, EndReason.NOT_WATCHED)
        self._forget_ended()

    def _forget_ended(self) -> None:
        """Drops the evidence of incidents that have ended, which would otherwise open them again."""
        for entry in [entry for entry in self._tallies if not entry.is_open]:
            del self._tallies[entry]
            self._counts.reset(entry.incident.app, entry.pattern.signature)

    def _judge(self, batch: Batch, scored: Scored) -> None:
        """Counts a request's match, opens an incident if that is due, and steps its app's open ones."""
        incidents = self.ledger.of(Kind.ATTACK, scored.app)
        incidents = [entry for entry in incidents if self._matcher.signatures or not is_of_a_shape(entry)]
        if not (incidents or scored.near):
            return
        following = {entry.pattern.signature: entry for entry in incidents}
        signature, score = self._choose(scored, following)
        own = following.get(signature)
        is_new = score >= 1 and self._counts.add_match(scored, signature, score, self._is_open(scored, signature))
        if score >= 1 and not own and self._is_due(scored, signature):
            own = self._begin(batch, scored, signature)
        elif score >= 1 and own:
            self._tally(own).add(scored.member._replace(typicality=score))
        if own or (scored.app, signature) in self._rejected:
            batch.withhold(own, [scored.member.serial])
        if scored.group and (own or (scored.app, signature) in self._counts.accepted):
            scored.group.muted[scored.row] = True
        for entry in incidents:
            counts = entry is own and (score >= 1 if entry.incident.level == "alert" else is_new and score >= CLEAR)
            self._step(entry, scored, counts)

    def _choose(self, scored: Scored, following: Collection[str]) -> tuple[str, float]:
        """Picks a request's signature, and returns it with the request's best score.

        Signatures overlap, so those of open incidents are preferred, which keeps one attack from opening several.
        """
        # A rejected `traffic` incident keeps its own requests until it ends.
        still_open = {REJECTED + entry.incident.id for entry in self.ledger.of(Kind.TRAFFIC)}
        near = {name: score for name, score in scored.near.items() if name not in still_open}
        ranked = (
            (self._name(scored.app, name) != name, score * (PREFERRED if name in following else 1), name)
            for name, score in near.items()
            if score >= 1 or name in following
        )
        return max(ranked, default=("",))[-1], max(near.values(), default=0.0)

    def _is_open(self, scored: Scored, signature: str) -> bool:
        return any(entry.pattern.signature == signature for entry in self.ledger.of(Kind.ATTACK, scored.app))

    def _is_due(self, scored: Scored, signature: str) -> bool:
        rate = self._counts.rate(scored.app, signature)
        return self._counts.evidence(scored, signature) >= NOTICE and rate.lately() > SWING * rate.usual

    def _begin(self, batch: Batch, scored: Scored, signature: str) -> Entry:
        rate, tally = self._counts.rate(scored.app, signature), Tally()
        for match in rate.since_onset():
            tally.add(match.member)
        label = self._name(scored.app, signature)
        entry = self.ledger.begin(Kind.ATTACK, scored.app, scored.at, _explain(tally, scored, label, rate), label)
        entry.pattern, self._tallies[entry] = Pattern(signature=signature, match_rate=rate.lately()), tally
        batch.withhold(entry, (member.serial for member in tally.members))
        return entry

    def _step(self, entry: Entry, scored: Scored, counts: bool) -> None:
        rate, tally = self._counts.rate(scored.app, entry.pattern.signature), self._tally(entry)
        if counts and (lately := rate.lately()):
            entry.pattern = replace(entry.pattern, match_rate=lately)
        due = max(SWING * rate.usual, entry.pattern.match_rate / FADED, LEAST_RATE)
        explain = partial(_explain, tally, scored, entry.incident.label, rate) if tally.members else lambda: None
        self.ledger.step(entry, self.pace, scored.at, 2.0 * counts, explain, steps=due + counts)
        if not entry.is_open:
            self._forget_ended()

    def _tally(self, entry: Entry) -> Tally:
        return self._tallies.setdefault(entry, Tally(entry.incident.explanation.onset))

    def _name(self, app: str, signature: str) -> str:
        return self._rejected.get((app, signature)) or self._rejected.get((None, signature)) or signature


def is_of_a_shape(entry: Entry) -> bool:
    """Tells whether only the model's signatures can follow this incident."""
    return entry.incident.kind == Kind.ATTACK and not is_cluster(entry.pattern.signature)


def _explain(tally: Tally, scored: Scored, label: str, rate: MatchRate) -> Explanation:
    usual = percent(rate.usual) if rate.usual else "next to none"
    moved = Movement("matches", "", "up", f"{percent(rate.lately())} of the app's requests, where {usual} is usual")
    return tally.explain(scored.member.serial, f"match the signature {label!r}", [moved])
