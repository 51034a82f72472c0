"""Lists what a monitor is not watching, with the cause and its fix, for the page, `status` and `doctor`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from latentwatch.observation import Stream
from latentwatch.util.formats import counted

FIXES = {
    "stale": "Check the volume of --state-dir, then restart the monitor.",
    "too_many_streams": "Raise --max-streams.",
    "memory": "Give the monitor more memory (--memory-limit), or the tap fewer LATENTWATCH_LAYERS.",
    "baseline_damaged": "Restore the file, or run `latentwatch baseline rollback` or `relearn`.",
    "baseline_mismatch": "Give the monitor a --baseline for this model, adapter and role.",
    "layout": "Give the tap the baseline's LATENTWATCH_LAYERS, or make a new baseline (`baseline relearn`).",
    "fit_failed": "Give the monitor more memory, or lower --learn-requests.",
    "disk": "Make --state-dir writable, or free some space there.",
    "fault": "Report the exception in the monitor's log.",
    "canaries_incomplete": "Point --canary-url at each pod or at a headless Service, and check the API key.",
    "canaries_weights": "Let --canary-url reach vLLM's /v1/completions.",
    "canaries_template": "Look for `canary_refused` in the monitor's log, or upgrade the tap.",
    "canaries_long_context": "Look for `canary_refused` in the monitor's log, or give it --canary-skip long_context.",
    "canaries_decode": "Look for `canary_refused` in the monitor's log, or give it --canary-skip decode.",
    "canaries_cache": "If prefix caching is meant to be off, give --canary-skip cache. Otherwise upgrade the tap.",
    "signatures": "Wait for the monitor's own build (--canary-url), or give --signatures for this model and layers.",
    "mostly_accepted": "Run `latentwatch baseline relearn`.",
    "too_many_incidents": "Accept those that are welcome, or stop their requests.",
    "state_damaged": "Restore the file from a backup, or check the decisions and incidents and then delete it.",
    "webhook": "Check the URL of --webhook, and that the monitor can reach it.",
    "answers_unused": "If the new temperature is meant, run `latentwatch baseline relearn`.",
    "no_answers": "Upgrade the tap, and leave LATENTWATCH_ANSWER_RATE above 0; or run `latentwatch baseline relearn`.",
    "too_many_adapters": "Raise LATENTWATCH_MAX_ADAPTERS for vLLM, and --max-streams with it.",
}


class Gap(NamedTuple):
    """Something that is not watched."""

    subject: str
    detail: str
    cause: str = ""

    def __str__(self) -> str:
        return f"{self.subject} is not fully watched ({self.cause}). {self.detail}"

    @property
    def fix(self) -> str:
        return FIXES.get(self.cause, "See LatentwatchUnwatched in docs/runbooks.md.")


def find_unwatched(status: dict[str, Any]) -> Iterator[Gap]:
    """Yields what `latentwatch_unwatched` shows, from a status as JSON.

    `status` runs in what the supervisor reserves of a container's memory, which importing the readings would exceed.
    """
    for stream in status["streams"]:
        for cause, detail in stream["unwatched"].items():
            yield Gap(str(Stream(**stream["stream"])), detail, cause)
    for refused in status["refused"]:
        yield Gap(str(Stream(**refused["stream"])), "The monitor has no room for it.", refused["cause"])
    for report in (tap["report"] for tap in status["taps"] if tap["state"] != "dead"):
        if count := report["dropped"].get("too_many_adapters"):
            skipped = f"the tap in {report['source']['pod']} has skipped {counted(count, 'request')} to adapters"
            yield Gap(report["model"], f"Since it started, {skipped}.", "too_many_adapters")
