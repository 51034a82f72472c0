"""Defines what a detector says of its own coverage. monitor/coverage.py makes the table of it."""

from __future__ import annotations

from dataclasses import dataclass

from latentwatch.apps.routing.router import Router

OFF = "off"  # in the place of a cause: nobody asked for it
LEAST_POOLED = 0.01  # of a stream's requests; fewer in the pool are too few for any detector


@dataclass(frozen=True)
class Cover:
    """Without a `cause` the app is watched, and `detail` is the least change that the detector could see there.

    With one, from monitor/causes.py, `detail` is a sentence on what goes unseen. An app may have several.
    """

    detail: str
    cause: str = ""
    app: str = ""  # its id; "" is the whole stream
    detector: str = ""  # the pipeline fills it in


NO_SAMPLES = Cover("No sample has arrived yet.", "no_samples")


def is_pooled(router: Router | None, app: str) -> bool:
    """Tells whether an app with a share worth naming has no reference of its own."""
    if not (router and router.population(app).lacks_reference):
        return False
    return router.recent[app] >= LEAST_POOLED * max(router.recent.total(), 1)
