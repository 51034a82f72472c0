"""Counts one app's matches of one signature, as one way of reading finds them."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

from latentwatch.drift.attack.scored import Match, Scored
from latentwatch.drift.attack.usual import FIRST_REQUESTS, FirstMatches, Likeness, Matched
from latentwatch.drift.counting import LONGEST_BURST, TOLERANCE, Count
from latentwatch.signatures.passages import EXTRACTION, OVERRIDE
from latentwatch.signatures.shapes import BURIED

EXCESSES = (0.0005, 0.01, 0.03, 0.1)  # of an app's requests; the first is for one attacker among many users
LEAST_RATE = 2 * EXCESSES[0]  # that an attack is said to be seen at, and that an open incident is weighed against
CLEAR = 1.15  # of a threshold; lower pages for more harmless look-alikes
# An app may be full of base64. But no more than this of its requests clearly take the model's task away, even if they
# did while it was learned.
MOST_USUAL = {OVERRIDE: 0.01, BURIED: 0.01, EXTRACTION: 0.01}
REMEMBERED = 64  # matches, among which a copy is looked for; each costs time for every later one
RECENT = 16  # of them, from which a rate is read to about a quarter of itself


class Watch:
    def __init__(self, signature: str, since: float, stored: Sequence[int] = ()) -> None:
        self.count = Count(EXCESSES)
        self._first = FirstMatches(stored)
        self.usual = 0.0  # of those requests are taken to match it
        self.matches: deque[tuple[float, Scored, Match]] = deque(maxlen=REMEMBERED)  # with their requests' numbers
        self._most = MOST_USUAL.get(signature, 1.0)
        self._likeness = Likeness()
        self._number = self._onset = since
        self._left_out = since  # requests that are not among the first: before it was looked for, or in an incident
        self._is_open = False

    @property
    def first_matches(self) -> Matched:
        return self._first.reference(self._number - self._left_out)

    def advance(self, number: float) -> None:
        """Takes note that its app has had so many requests."""
        self.count.add_others(number - self._number)
        self._left_out += (number - self._number) * self._is_open
        self._number = number

    def add(self, scored: Scored, match: Match, accepted: float, is_open: bool, is_alert: bool) -> bool:
        """Counts a match, and tells whether it did. A copy of an earlier one only keeps an alert going."""
        is_clear, self._is_open = match.score >= CLEAR, is_open
        is_new = not any(match.is_copy_of(earlier) for _, _, earlier in self.matches)
        if self.count.nats <= 0 and not is_open:
            self._onset = self._number
        self.matches.append((self._number, scored._replace(place=None), match))
        if is_new and not is_open:
            self._first.add(self._number - self._left_out, is_clear)
        bound = max(self._bound(scored, is_clear), min(TOLERANCE * accepted, 0.99))
        if is_open:
            self.count.aim_at(max(self.lately() - self.usual, LEAST_RATE))
        if is_new or is_alert:
            self.count.add_member(bound, burst=0 if is_clear else LONGEST_BURST)
        return is_new or is_alert

    def follow(self, rate: float, nats: float) -> None:
        self.count, self._is_open = Count.of_incident(max(rate - self.usual, LEAST_RATE), nats), True

    def open(self) -> None:
        self._first.forget_since(self._onset - self._left_out)
        self._left_out += self._number - self._onset
        self.follow(self.lately(), self.count.nats)

    def close(self) -> None:
        """Drops the evidence, which would open the incident again."""
        self.count, self._is_open = Count(EXCESSES), False

    def since_onset(self) -> list[tuple[float, Scored, Match]]:
        return [found for found in self.matches if found[0] >= self._onset]

    def lately(self) -> float:
        """Gives the share of its app's requests that matched, up to the latest that did."""
        latest = self.since_onset()[-RECENT:]
        return (len(latest) - 1) / max(latest[-1][0] - latest[0][0], RECENT) if latest else 0.0

    def _bound(self, scored: Scored, is_clear: bool) -> float:
        """A shape is usual only if both references show it: an attack may have begun before either was taken."""
        first = self.first_matches
        if scored.place:
            references = [(first, FIRST_REQUESTS), (self._likeness.add(*scored.place), 0)]
        else:
            references = [
                (first, scored.way.enough) if scored.has_first_requests else (Matched(0, 0, FIRST_REQUESTS), 0)
            ]
        self.usual = min(self._most, *(max(one.clear, one.weak) / max(one.size, 1) for one, _ in references))
        bound = min(one.bound(is_clear, enough) for one, enough in references)
        return min(bound, TOLERANCE * self._most) if is_clear else bound
