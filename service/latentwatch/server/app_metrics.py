"""Exports the picture of each app, in a bounded number of series."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import astuple

from latentwatch.apps.history import REST
from latentwatch.monitor.readings import Reading
from latentwatch.views.app_picture import ALL_TRAFFIC, Histories, KindShare, app_names, figures, kind_shares, latest

MAX_APPS = 64  # on one monitor, the busiest
MAX_KINDS = 8  # of each, with `other`
Sample = tuple[str, float | None, tuple[str, ...]]  # a metric's name, its value and its labels


def app_samples(histories: Histories, reading: Reading) -> Iterator[Sample]:
    """Gives at most 30 for an app: 16 for its kinds, 7 outcomes, 2 means and 5 changes."""
    names = app_names(reading)
    apps = [(family, app, history) for family, found in histories.items() for app, history in found.items()]
    apps.sort(key=lambda found: -sum(one.requests for one in found[2].periods if one.end > reading.time - 86_400))
    for family, app, history in apps[:MAX_APPS]:
        model, _, adapter, role = astuple(family)
        labels = (model, adapter, role, names.get((family, app), app or ALL_TRAFFIC), app or ALL_TRAFFIC)
        if not (now := figures(history, latest(history.periods))):
            continue
        for kind in _fewer(kind_shares(history, now)):
            yield "app_requests_ratio", kind.share, (*labels, kind.name)
            yield "app_requests_baseline_ratio", kind.baseline_share, (*labels, kind.name)
        for outcome, share in sorted(now.outcomes.items(), key=lambda found: -found[1])[:7]:
            yield "app_answers_ratio", share, (*labels, outcome)
        yield "app_answer_tokens", now.tokens, labels
        yield "app_answer_entropy_nats", now.entropy, labels
        for what, time in {mark.what: mark.time for mark in history.marks}.items():
            yield "app_change_timestamp_seconds", time, (*labels, what)


def _fewer(kinds: list[KindShare]) -> list[KindShare]:
    named = sorted((one for one in kinds if one.name != REST), key=lambda one: -max(one.share, one.baseline_share or 0))
    if not (rest := [one for one in kinds if one not in named[: MAX_KINDS - 1]]):
        return named
    usual = None if rest[0].baseline_share is None else sum(one.baseline_share or 0.0 for one in rest)
    return [*named[: MAX_KINDS - 1], KindShare(REST, sum(one.share for one in rest), usual)]
