"""Finds the apps among a baseline's requests."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from latentwatch.apps.app import MAX_APPS, App, Prompted, id_of
from latentwatch.apps.grouping import MIN_REQUESTS, Grouping
from latentwatch.apps.index import AppIndex
from latentwatch.apps.runs import Runs, framed


class _Found(NamedTuple):
    runs: Runs
    requests: list[Prompted]


def find_apps(requests: Sequence[Prompted], known: Sequence[App] = ()) -> list[App]:
    """The apps, largest first. One that is among `known`, edited or not, keeps its id."""
    by_name: dict[str, list[Prompted]] = {}
    for request in requests:
        if request.app or request.marks:
            by_name.setdefault(request.app, []).append(request)
    sized = _identified(_groups(by_name.pop("", [])), known, taken=set(by_name))
    for name, named in by_name.items():
        if len(named) >= MIN_REQUESTS:
            sized.append((len(named), App(name, _steady_runs(named), named=True)))
    return [app for _, app in sorted(sized, key=lambda entry: (-entry[0], entry[1].id))[:MAX_APPS]]


def _grouping(requests: Sequence[Prompted]) -> Grouping:
    return Grouping([framed(request.marks) for request in requests], [request.conversation for request in requests])


def _groups(requests: list[Prompted]) -> list[_Found]:
    if not requests:
        return []
    grouping = _grouping(requests)
    groups = [rows for rows in grouping.groups() if grouping.is_enough(rows)]
    return [_Found(grouping.runs(rows), [requests[row] for row in rows]) for rows in groups]


def _steady_runs(requests: list[Prompted]) -> Runs:
    import numpy as np

    marked = [request for request in requests if request.marks]
    if not marked:
        return ()
    grouping, rows = _grouping(marked), np.arange(len(marked))
    return grouping.runs(rows) if grouping.is_enough(rows) else ()


def _identified(groups: list[_Found], known: Sequence[App], taken: set[str]) -> list[tuple[int, App]]:
    index = AppIndex(known)
    apps = []
    for group in groups:
        match = Counter(map(index.match, group.requests[:MIN_REQUESTS])).most_common(1)[0][0]
        apps.append((len(group.requests), App(match.app or id_of(group.runs), group.runs)))
    return apps
