"""Finds the apps among a baseline's requests."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from latentwatch.apps.app import MAX_APPS, App, Prompted, id_of
from latentwatch.apps.grouping import MIN_REQUESTS, OWN_PHRASES, Grouping
from latentwatch.apps.index import AppIndex
from latentwatch.apps.newcomers import own_opening
from latentwatch.apps.runs import Runs, framed, marks_of, narrowed, phrases, settled, steady_sentences


@dataclass(slots=True)
class _Group:
    runs: Runs
    requests: list[Prompted]

    @property
    def text(self) -> set[int]:
        return phrases(marks_of(self.runs))


def find_apps(requests: Sequence[Prompted], known: Sequence[App] = ()) -> list[App]:
    """Returns the apps, largest first. One that is among `known`, edited or not, keeps its id."""
    by_name: dict[str, list[Prompted]] = {}
    for request in requests:
        if request.app or request.marks:
            by_name.setdefault(request.app, []).append(request)
    groups = _groups(by_name.pop("", []))
    sized = [
        (len(group.requests), _app(name, group.runs, group.requests))
        for name, group in zip(_ids(groups, known), groups, strict=True)
    ]
    for name, named in by_name.items():
        if len(named) >= MIN_REQUESTS:
            sized.append((len(named), _app(name, _steady_runs(named), named)))
    return [app for _, app in sorted(sized, key=lambda entry: (-entry[0], entry[1].id))[:MAX_APPS]]


def _app(name: str, runs: Runs, requests: list[Prompted]) -> App:
    sentences = steady_sentences(runs, [framed(request.marks) for request in requests if request.marks])
    if not (runs and (marked := [request for request in requests if request.marks])):
        return App(name, runs, bool(requests[0].app))
    numbers = tuple(sorted(set(marked[0].numbers).intersection(*(request.numbers for request in marked))))
    return App(name, runs, bool(requests[0].app), sentences, numbers, _commonest_opening(runs, marked))


def _commonest_opening(runs: Runs, requests: list[Prompted]) -> float:
    if phrases(marks_of(runs)):
        return 0.0
    begun = {(own_opening(request), request.conversation or -row) for row, request in enumerate(requests)}
    counts = Counter(opening for opening, _ in begun if opening)
    return round((max(counts.values(), default=1) - 1) / len(begun), 3)


def _groups(requests: list[Prompted]) -> list[_Group]:
    if not requests:
        return []
    grouping = Grouping(requests)
    found = [(rows, grouping.runs(rows)) for rows in grouping.groups() if grouping.is_enough(rows)]
    texts = [phrases(marks_of(runs)) for _, runs in found]
    groups, left = [], set(range(len(requests)))
    for (rows, runs), text in zip(found, texts, strict=True):
        # What remains of many small apps is no app: it would take in every new one.
        remains = len(text - grouping.template) < OWN_PHRASES and any(text < other for other in texts)
        if not (remains and grouping.ends_in_system_turn(rows, runs)):
            groups.append(_Group(runs, [requests[row] for row in rows.tolist()]))
            left.difference_update(rows.tolist())
    _take_in(groups, [requests[row] for row in sorted(left)])
    return groups


def _take_in(groups: list[_Group], left: list[Prompted]) -> None:
    """Makes a variable of whatever a few requests of an app have otherwise, so that it is not reported as an edit."""
    index = AppIndex([App(str(place), group.runs) for place, group in enumerate(groups)])
    for request in left:
        if (match := index.match(request)).edited:
            group = groups[int(match.app)]
            runs = settled(narrowed(group.runs, framed(request.marks)))
            if len(phrases(marks_of(runs))) >= OWN_PHRASES:
                group.runs = runs
                group.requests.append(request)


def _steady_runs(requests: list[Prompted]) -> Runs:
    if not (marked := [request for request in requests if request.marks]):
        return ()
    grouping, rows = Grouping(marked), np.arange(len(marked))
    return grouping.runs(rows) if grouping.is_enough(rows) else ()


def _ids(groups: list[_Group], known: Sequence[App]) -> list[str]:
    """Gives each group its id.

    Each known version passes its id to the group that is most like it, and to any that is an edit of it.
    """
    index, ids = AppIndex(known), [id_of(group.runs) for group in groups]
    claims: dict[App, list[tuple[int, int]]] = {}
    for place, group in enumerate(groups):
        sample = group.requests[:: max(1, len(group.requests) // MIN_REQUESTS)]
        matches = [index.match(request) for request in sample]
        match = Counter(matches).most_common(1)[0][0]
        if match.edited:
            ids[place] = match.app
        elif version := index.nearest_version(match.app, sample[matches.index(match)]):
            text = phrases(marks_of(version.runs))
            added = len(group.text - text)
            if added < max(OWN_PHRASES, len(text)):  # with more, it is an app that the known one had taken in
                claims.setdefault(version, []).append((added, place))
    for version, claimants in claims.items():
        ids[min(claimants)[1]] = version.id
    return ids
