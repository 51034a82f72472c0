"""Holds the watches of all apps, and what their first requests have shown."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from latentwatch.apps.app import OTHER_APPS, WHOLE_STREAM
from latentwatch.baseline.patterns import Attack
from latentwatch.drift.attack.scored import EVERY_TOKEN, LAST_TOKEN, Way
from latentwatch.drift.attack.usual import FIRST_REQUESTS
from latentwatch.drift.attack.watch import Watch
from latentwatch.drift.detector import Normal


class MatchCounts:
    def __init__(self) -> None:
        self.accepted: dict[tuple[str, str], float] = {}  # rates, by app and signature
        self.requests: Counter[tuple[str, Way]] = Counter()  # by app
        self._normal = Normal()
        self._watches: dict[tuple[str, Way, str], Watch] = {}  # by app and signature
        self._shapes: set[str] = set()

    def use(self, normal: Normal) -> None:
        """A shape that was not looked for before takes each app's next requests for its first."""
        self._normal = normal
        self.accepted = {(one.app, attack.signature): attack.rate for one, attack in normal.decisions.accepted(Attack)}
        before, self._shapes = self._shapes, set(normal.signatures.shapes if normal.signatures else ())
        for (app, way), requests in self.requests.items():
            for shape in self._shapes - before:
                self._watches[app, way, shape] = self._new(app, way, shape, requests)
        self.forget_departed_apps()

    def watch(self, app: str, way: Way, signature: str) -> Watch:
        if not (watch := self._watches.get(key := (app, way, signature))):
            watch = self._watches[key] = self._new(*key, 0)
        watch.advance(self.requests[app, way])
        return watch

    def first_matches(self) -> dict[str, dict[str, tuple[int, int]]]:
        """Gives the weak and the clear matches, wherever an app's first requests are over."""
        stored = self._normal.supplement.first_matches
        found = {app: dict(counts) for app, counts in stored.items() if not self._has_departed(app)}
        for (app, way), requests in self.requests.items():
            for shape in self._shapes if requests >= 2 * FIRST_REQUESTS else ():
                if (first := self.watch(app, way, shape).first_matches).size == FIRST_REQUESTS:
                    found.setdefault(app, {})[f"{way.name}/{shape}"] = int(first.weak), int(first.clear)
        return found

    def evidence(self) -> Iterator[tuple[str, float]]:
        yield from ((app, 0.0) for app, _ in self.requests)
        yield from ((key[0], self.watch(*key).count.nats) for key in self._watches)

    def most_usual(self, app: str) -> tuple[float, str]:
        """Gives the highest usual rate of any shape that nobody has accepted in the app, and that shape."""
        own = (  # before a baseline, it finds apps by itself
            (watch.usual, shape)
            for (name, _, shape), watch in self._watches.items()
            if app in (name, WHOLE_STREAM) and shape in self._shapes and (name, shape) not in self.accepted
        )
        return max(own, default=(0.0, ""))

    def close(self, app: str, signature: str) -> None:
        for way in (LAST_TOKEN, EVERY_TOKEN):
            if (app, way, signature) in self._watches:
                self.watch(app, way, signature).close()

    def forget_departed_apps(self) -> None:
        if gone := set(filter(self._has_departed, {app for app, _ in self.requests})):
            self.requests = Counter({key: count for key, count in self.requests.items() if key[0] not in gone})
            self._watches = {key: watch for key, watch in self._watches.items() if key[0] not in gone}

    def _new(self, app: str, way: Way, signature: str, since: int) -> Watch:
        stored = self._normal.supplement.first_matches.get(app, {})
        return Watch(signature, since, stored.get(f"{way.name}/{signature}", ()))

    def _has_departed(self, app: str) -> bool:
        router = self._normal.router
        return bool(router and app not in (*(router.apps() or [WHOLE_STREAM]), OTHER_APPS))
