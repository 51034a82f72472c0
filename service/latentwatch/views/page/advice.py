"""Says what an operator can do about an incident. It offers only what the monitor would carry out."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from latentwatch.incidents.incident import Incident, Kind
from latentwatch.incidents.tracker import MAX_ENDED

_FIRST = {
    Kind.ATTACK: "Read some of its requests and their answers. If it is an attack, stop its sender at your gateway.",
    Kind.FLOOD: "Ask its sender to stop, or limit their rate at your gateway. It may be a client that retries.",
    Kind.PROMPT: "Ask the app's team whether they meant the edit.",
    Kind.TRAFFIC: "Read some of its requests, and ask the app's team or their sender whether they are meant.",
    Kind.MODEL: "Find what was rolled out at its onset, and roll that back. The incident then ends by itself.",
    Kind.ANSWERS: "Find what was rolled out at its onset, and roll that back. The incident then ends by itself.",
}
_OF_THE_SERVER = (Kind.MODEL, Kind.ANSWERS)  # rejecting keeps requests out, so it is no answer to these


class Step(NamedTuple):
    text: str
    command: str = ""
    choice: str = ""  # accept, reject or undo


def next_steps(incident: Incident, learner: str, flags: Sequence[str] = ()) -> list[Step]:
    """`learner` is the host that takes the decisions, if that is another. `flags` lead a command to this monitor."""
    if incident.caused_by:
        cause, relearn = _command("show", incident.caused_by, *flags), ["latentwatch", "baseline", "relearn", *flags]
        return [
            Step("Do not look for the cause in the requests. Deal with the model incident:", cause),
            Step("If that change is meant, accept it, and learn the traffic afresh:", shlex.join(relearn)),
        ]
    if incident.kind == Kind.POD:
        return [Step("A pod that differs from its peers cannot be accepted. Repair it or remove it.")]
    first = [Step(_FIRST[incident.kind])] if incident.ended is None and incident.kind in _FIRST else []
    if learner:
        where = f"Decide on {learner}, which learns the baseline and has its own id for this. To find that, run there:"
        return [*first, Step(where, "latentwatch incidents")]
    return first + _decisions(incident, flags)


def show_step(incident: Incident, flags: Sequence[str] = ()) -> Step:
    command = _command("show", incident.id, *flags)
    return Step("To read it in a terminal, with its keywords if those are turned on:", command)


def _decisions(incident: Incident, flags: Sequence[str]) -> list[Step]:
    welcome = "If it is harmless" if incident.kind == Kind.ATTACK else "If it is meant"
    texts = {
        "accept": f"{welcome}, make it a part of the normal:",
        "reject": "If it is not welcome, keep it out of every baseline. This blocks no request:",
        "undo": f"It was {incident.verdict or 'decided'}. To take that back:",
    }
    choices = [one for one in incident.choices if not (one == "reject" and incident.kind in _OF_THE_SERVER)]
    steps = [Step(texts[choice], _command(choice, incident.id, *flags), choice) for choice in choices]
    if incident.choices == ("reject",):
        return [Step("Too little is known of it to accept it."), *steps]
    late = Step(f"Only a model's {MAX_ENDED} latest ended incidents can still be accepted or rejected.")
    return steps or [late] * (incident.ended is not None)


def _command(*arguments: str) -> str:
    return shlex.join(["latentwatch", "incidents", *arguments])
