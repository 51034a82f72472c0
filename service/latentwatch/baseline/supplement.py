"""Defines the supplement: what a monitor has learned, once, of things that its baseline does not know.

Verdicts rest on it as they do on the baseline. Unless it is stored, each start takes the present traffic for normal.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from latentwatch.apps import App
from latentwatch.baseline.answers import Counts
from latentwatch.baseline.arrays import Array
from latentwatch.baseline.reference import Reference

SETTLED = 256  # requests after which an origin is frozen, so that it cannot follow a later shift


@dataclass(frozen=True, repr=False)
class Origin:
    """Where the requests of an edited app lie, in a space that was fitted without them."""

    space: str  # its id
    requests: int
    mean: Array = field(compare=False)
    prototype: Array = field(compare=False)  # the mean of their features, which gives the origin in another space


@dataclass(frozen=True, repr=False)
class Version:
    """A new app, or a new version of a known one."""

    app: App
    is_edit: bool
    origin: Origin | None = None
    reference: Reference | None = field(default=None, compare=False)  # a new app's own
    requests: int = 0  # behind that

    @property
    def is_settled(self) -> bool:
        return bool(self.reference or (self.is_edit and self.origin and self.origin.requests >= SETTLED))


@dataclass(frozen=True, repr=False)
class Supplement:
    baseline: str = ""  # the id of the one whose counts `answers` completes
    versions: tuple[Version, ...] = ()
    answers: dict[str, Counts] = field(default_factory=dict)  # by app
    # The weak and the clear matches of each shape among each app's first requests.
    first_matches: dict[str, dict[str, tuple[int, int]]] = field(default_factory=dict)

    def completed_by(self, other: Supplement) -> Supplement:
        """Adds the versions that this one lacks, or has yet to settle, and the counts of answers that it lacks."""
        versions = {version.app: version for version in self.versions}
        for version in other.versions:
            if not (own := versions.get(version.app)) or (version.is_settled and not own.is_settled):
                versions[version.app] = version
        joined = replace(self, versions=tuple(versions.values()))
        if not other.answers:
            return joined
        answers = other.answers | self.answers if other.baseline == self.baseline else self.answers | other.answers
        return replace(joined, baseline=other.baseline, answers=answers)
