"""Says what an incident is in plain words, and which commands apply to it."""

from __future__ import annotations

import shlex
from typing import NamedTuple

from latentwatch.baseline.canaries import ServingPath
from latentwatch.incidents.incident import BROKEN_SERVING, UNKNOWN, Incident, Kind
from latentwatch.incidents.tracker import MAX_ENDED
from latentwatch.util.formats import words

_HEADINGS = {
    Kind.TRAFFIC: "New traffic",
    Kind.PROFILE: "Shifted profile",
    Kind.MIX: "Changed mix",
    Kind.FLOOD: "Repeated requests",
    Kind.MODEL: "Changed model",
    Kind.POD: "A pod differs",
    Kind.DEEP: "Shifted deep signals",
    Kind.PROMPT: "Edited prompt",
    Kind.ANSWERS: "Changed answers",
}
_SERVING_FAULTS = (ServingPath.LONG_CONTEXT, ServingPath.DECODE, ServingPath.CACHE)
_WHOLES = {Kind.MODEL: "engines", Kind.POD: "pods"}


class Step(NamedTuple):
    text: str
    command: str = ""


def heading(incident: Incident) -> str:
    if incident.caused_by:
        return "Moved by broken serving"
    if incident.kind == Kind.MODEL and incident.label in _SERVING_FAULTS:
        return "Broken serving"
    return _HEADINGS.get(incident.kind) or words(incident.kind).capitalize()


def known_label(incident: Incident) -> str:
    return "" if incident.label in (UNKNOWN, BROKEN_SERVING) else incident.label


def whole(incident: Incident) -> str:
    """Names what its share is a share of."""
    return f"of all {_WHOLES.get(incident.kind, 'requests')}"


def next_steps(incident: Incident, learner: str) -> list[Step]:
    """Lists what an operator can do. `learner` is the host that takes the decisions, if that is another."""
    if incident.caused_by:
        cause = _command("show", incident.caused_by)
        return [
            Step("Do not look for the cause in the requests. Deal with the model incident:", cause),
            Step("If that change is meant, accept it, and learn the traffic afresh:", "latentwatch baseline relearn"),
        ]
    if incident.kind == Kind.POD:
        return [Step("A pod that differs from its peers cannot be accepted. Repair it or remove it.")]
    if learner:
        where = f"Decide on {learner}, which learns the baseline and has its own id for this. To find that, run there:"
        return [Step(where, "latentwatch incidents")]
    if incident.verdict in ("accepted", "rejected"):
        return [Step(f"It was {incident.verdict}. To undo that:", _command("undo", incident.id))]
    late = Step(f"It has ended. Only a model's {MAX_ENDED} latest ended incidents can still be accepted or rejected.")
    return [late] * (incident.ended is not None) + _choices(incident)


def show_step(incident: Incident) -> Step:
    return Step("To read it in a terminal, with its keywords if those are turned on:", _command("show", incident.id))


def _choices(incident: Incident) -> list[Step]:
    """Offers to accept or to reject. Rejecting keeps requests out, so it is no answer to a fault of the server."""
    accept = _command("accept", incident.id)
    if incident.kind in (Kind.MODEL, Kind.ANSWERS):
        repair = Step("Find what was rolled out at its onset, and roll that back. The incident then ends by itself.")
        return [repair] * (incident.ended is None) + [Step("If the change was meant, make it the normal:", accept)]
    reject = _command("reject", incident.id, "--name", "NAME")
    return [
        Step("If it is welcome, make it a part of the normal:", accept),
        Step("If not, keep it out of learning and know it again by a NAME:", reject),
    ]


def _command(*arguments: str) -> str:
    return shlex.join(["latentwatch", "incidents", *arguments])
