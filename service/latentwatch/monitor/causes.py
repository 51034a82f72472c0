"""Lists every cause of something going unwatched, with its remedy. The runbook's table is made from this one.

A new one is a row here, and a `Cover` from a detector, from monitor/coverage.py or from server/coverage.py.
"""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from latentwatch.drift.coverage import OFF, Cover


class Urgency(Enum):
    PAGES = auto()  # after 15 minutes; the others are an `info` alert after two days
    ADVICE = auto()  # it should be mended, but can wait, or another rule pages for it
    NOTE = auto()  # a healthy set-up can have it
    PASSES = auto()  # by itself


class Cause(NamedTuple):
    meaning: str
    remedy: str
    urgency: Urgency = Urgency.PAGES


ADVICE, NOTE, PASSES = Urgency.ADVICE, Urgency.NOTE, Urgency.PASSES
_REFUSED = "Look for `canary_refused` in the monitor's log"
_RELEARN = "At a calm time, run `latentwatch baseline relearn`"

CAUSES = {
    # The monitor.
    "stale": Cause("The monitor is stuck", "Check the volume of `--state-dir`, then restart the monitor"),
    "fault": Cause("A part of the monitor keeps raising exceptions", "Report the exception in the monitor's log"),
    "too_many_streams": Cause("A model, revision or adapter found no room", "Raise `--max-streams`"),
    "memory": Cause("One would pass `--memory-limit`", "Give the monitor more memory, or the tap fewer layers"),
    "disk": Cause("Learning waits for the state folder", "Make `--state-dir` writable, or free some space there"),
    "state_damaged": Cause(
        "A file of the state folder was set aside", "Restore it and restart; or check the incidents, and delete it"
    ),
    "certificate_expiring": Cause(
        "Taps will soon be unable to connect", "Renew it. If the chart made it, delete its Secret and upgrade"
    ),
    "webhook": Cause("Posts to `--webhook` fail", "Check its URL, and that the monitor can reach it"),
    "credentials": Cause("A token, key or TLS file is unusable", "Repair it; its old content is in use", ADVICE),
    "lease": Cause("A standby cannot use the lease", "Check the volume of `--state-dir`", ADVICE),
    # The taps.
    "no_samples": Cause("No sample has arrived yet", "Send vLLM a request, and run `latentwatch doctor`", PASSES),
    "blind": Cause("A tap is off, gone, or sends nothing usable", "Look for `latentwatch` in vLLM's log", ADVICE),
    "tap_degraded": Cause("A tap does less than it was asked to", "Look its reason up in docs/deploying.md", ADVICE),
    "held_back": Cause(
        "A tap samples less, so changes are seen later",
        "Raise `LATENTWATCH_TIME_BUDGET`, or lower `LATENTWATCH_SAMPLE_RATE` or `LATENTWATCH_ANSWER_RATE`",
        NOTE,
    ),
    "not_answers": Cause("Some calls generate no answer", "Nothing watches those; serve them apart", NOTE),
    "too_many_adapters": Cause("A tap skips adapters", "Raise `LATENTWATCH_MAX_ADAPTERS`, and `--max-streams` with it"),
    # The baseline.
    "learning": Cause("There is no baseline to alert by yet", "Wait, or lower `--learn-requests`", PASSES),
    "few_requests": Cause("Too few requests have met the baseline", "Wait, or raise the tap's sample rate", PASSES),
    "fit_failed": Cause("Fitting a baseline failed", "Give the monitor more memory, or lower `--learn-requests`"),
    "baseline_damaged": Cause("Its file cannot be read", "Restore it, or run `baseline rollback` or `relearn`"),
    "baseline_mismatch": Cause("It is for another model, adapter or role", "Give the monitor a `--baseline` that fits"),
    "baseline_reload": Cause(
        "Baselines cannot be reloaded or published", "Repair that; the last one is in use", ADVICE
    ),
    "layout": Cause("The tap sends other layers than it has", "Give the tap its old `LATENTWATCH_LAYERS`, or relearn"),
    # Traffic and answers.
    "pooled": Cause(
        "An app has no reference of its own",
        f"It gets one while its baseline is refined. {_RELEARN} if that is finished",
        NOTE,
    ),
    "no_apps": Cause("The baseline tells no apps apart", f"Upgrade the tap. {_RELEARN}", ADVICE),
    "mostly_accepted": Cause("Most of an app's requests belong to accepted incidents", _RELEARN),
    "too_many_incidents": Cause("An app has no room for another incident", "Accept those that are welcome"),
    "no_answers": Cause("The taps no longer send whole answers", "Upgrade them, or raise `LATENTWATCH_ANSWER_RATE`"),
    "answers_unknown": Cause(
        "An app's usual answers are not known yet", "Wait. The tap needs a `LATENTWATCH_ANSWER_RATE` above 0", PASSES
    ),
    "answers_unused": Cause("An app has temperatures that the baseline never saw", f"{_RELEARN}, if they are meant"),
    "answers_saturated": Cause(
        "A symptom is too usual in an app to rise", f"{_RELEARN} on answers of their real length", NOTE
    ),
    "no_traces": Cause(
        "A deep signal has nothing to compare", "Give the tap a `LATENTWATCH_TRACE_RATE`, and relearn", ADVICE
    ),
    # Attacks.
    "signatures": Cause(
        "No signatures fit the model", "Let canaries reach vLLM and wait; or give `--signatures`, or `--without attack`"
    ),
    "signatures_stale": Cause(
        "They are older than an accepted change of the model", "Wait for the monitor's new ones, or build yours again"
    ),
    "signatures_failing": Cause("They cannot be built, read or stored", "Repair that; it is tried again", ADVICE),
    "attack_is_usual": Cause(
        "Requests of an attack's shape were learned as usual", f"If they are attacks, stop them. {_RELEARN}", ADVICE
    ),
    # The model.
    "no_canaries": Cause("The monitor knows no vLLM to send canaries to", "Give `--canary-url`, or `--without model`"),
    "canaries_awaited": Cause("No round has been compared lately", "Wait for the next round", PASSES),
    "canaries_paused": Cause("vLLM sleeps or is overloaded, so they back off", "Wait for it to recover", ADVICE),
    "unnamed_model": Cause("Each snapshot counts as another model", "Give vLLM `--served-model-name`", ADVICE),
    "adapter_ignored": Cause(
        "An adapter has no effect on the canaries",
        "Check its file. If it is that slight, give `--canary-skip adapters`",
    ),
    "canaries_failing": Cause("The last round failed", "Check `--canary-url` and `--canary-api-key`", ADVICE),
    "canaries_incomplete": Cause(
        "An engine gets no whole round", "Point `--canary-url` at each pod or a headless Service, and check the API key"
    ),
    "canaries_weights": Cause("vLLM refuses the plain-text canaries", "Let `--canary-url` reach `/v1/completions`"),
    "canaries_template": Cause("The chat canaries cannot be compared", f"{_REFUSED}, or upgrade the tap"),
    "canaries_long_context": Cause("The long canary is lost", f"{_REFUSED}, or give `--canary-skip long_context`"),
    "canaries_decode": Cause("The canaries for decoding are lost", f"{_REFUSED}, or give `--canary-skip decode`"),
    "canaries_cache": Cause(
        "No canary comes from the prefix cache",
        "If that is off, give `--canary-skip cache`; else upgrade the tap",
        ADVICE,
    ),
}
_UNLISTED = Cause("", "See LatentwatchUnwatched in docs/runbooks.md")  # as from a detector of one's own


def about(cause: str) -> Cause:
    return CAUSES.get(cause, _UNLISTED)


def paging(covers: Iterable[Cover]) -> dict[str, str]:
    found = (one for one in covers if one.cause not in ("", OFF))
    return {one.cause: one.detail for one in found if about(one.cause).urgency == Urgency.PAGES}
