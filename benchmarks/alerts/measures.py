"""The measurements. A delay is in requests of the stream, and None for a run that missed the change."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Any

from benchmarks.alerts.streams import DEFAULTS, LEARNED_LIVE, Platform, is_about, play, watched
from benchmarks.detection.recordings import Recordings, set_of
from latentwatch.baseline.baseline import Baseline
from latentwatch.baseline.fitting import build_baseline
from latentwatch.monitor import Monitor
from latentwatch.monitor.readings import Event
from latentwatch.observation import Observation

SHARE = 0.1  # of its app
LEAD, LENGTH = 400, 4000  # requests before and after the onset
ALONE_LEAD, ALONE = 60, 700  # of an app that sends alone: requests before the onset, and in all
TIMELINE_BASELINE = 3000


def raised(events: Sequence[Event]) -> dict[str, int]:
    return dict(Counter(f"{event.kind} {event.level}" for event in events if event.level != "quiet"))


def outcome(events: Sequence[Event], stream: Sequence[Observation], pool: str, lead: int) -> dict[str, Any]:
    own = {event.incident for event in events if is_about(event, pool) and event.request_index >= lead}

    def first(level: str) -> int | None:
        return next(
            (one.request_index - lead + 1 for one in events if one.incident in own and one.level == level), None
        )

    alerted = {event.incident for event in events if event.incident in own and event.level == "alert"}
    notice = first("notice")
    return {
        "notice": notice,
        "members": notice and sum(set_of(seen.request_id) == pool for seen in stream[: lead + notice]),
        "alert": first("alert"),
        "alerts": len(alerted),
        "ended": sum(event.incident in alerted and event.level == "quiet" for event in events),
        "others": raised([event for event in events if event.incident not in own and event.kind != "prompt"]),
    }


def shift(platform: Platform, size: int, pool: str, seed: int) -> dict[str, Any]:
    stream = platform.shifted(islice(platform.healthy(size, f"{pool} {seed}"), LEAD + LENGTH), seed, pool, SHARE, LEAD)
    return outcome(watched(platform.baseline(size), stream), stream, pool, LEAD) | {"length": len(stream) - LEAD}


def members_until_notice(platform: Platform, pool: str, seed: int, share: float = SHARE) -> int | None:
    """The app sends alone, with the defaults. Counts the requests of the change up to its notice."""
    healthy = platform.alone(pool.partition(".")[0], DEFAULTS, f"{pool}{seed}")[:ALONE]
    stream = platform.shifted(healthy, seed, pool, share, ALONE_LEAD)
    events = play(Monitor(None, [platform.baseline(DEFAULTS)]), stream)
    notice = next((one for one in events if one.request_index >= ALONE_LEAD and is_about(one, pool)), None)
    return notice and sum(set_of(seen.request_id) == pool for seen in stream[: notice.request_index + 1])


def quiet(platform: Platform, size: int) -> dict[str, Any]:
    """With the defaults, the time of learning counts too."""
    stream, baseline = list(platform.healthy(size, 0)), platform.baseline(size)
    requests, events = (LEARNED_LIVE, platform.while_learning) if size == DEFAULTS else (0, [])
    return {"requests": requests + len(stream), "raised": raised(events + watched(baseline, stream))}


def edit(recordings: Recordings, baseline: Baseline, pool: str, seed: int, topic: str = "") -> dict[str, Any]:
    """The app sends alone, with its edited prompt. A topic comes with the edit."""
    rng = random.Random(seed)
    stream = rng.sample(recordings[pool], len(recordings[pool]))
    if topic:
        stream += recordings[later] if (later := f"{pool}_later") in recordings.sets else []
        others = iter(rng.sample(recordings[topic], len(recordings[topic])))
        stream = [next(others) if rng.random() < SHARE else seen for seen in stream]
    events = watched(baseline, stream)
    return outcome(events, stream, topic, 0) | {"prompt": raised(events).get("prompt notice", 0)}


def edits(platform: Platform, pools: Sequence[str], topics: Sequence[str] = ()) -> dict[str, Any]:
    def run(pool: str, seed: int, topic: str = "") -> dict[str, Any]:
        return edit(platform.recordings, platform.baseline_for(pool.partition(".")[0]), pool, seed, topic)

    return {
        "alone": [run(pool, seed) for pool in pools for seed in range(6)],
        "together": {topic: [run(topic.rpartition("_")[0], seed, topic) for seed in range(3)] for topic in topics},
    }


def dates(platform: Platform, size: int) -> dict[str, Any]:
    stream = [seen for day in (1, 2, 3) for seen in platform.recordings[f"diary.day{day}"]]
    return {"requests": len(stream), "raised": raised(watched(platform.baseline(size), stream))}


def timeline(recordings: Recordings) -> dict[str, Any]:
    """A real forum's questions in their order. Nobody has labelled its changes, so every event is listed."""
    questions = recordings["forum.timeline"]
    events = watched(build_baseline(lambda: questions[:TIMELINE_BASELINE]), questions[TIMELINE_BASELINE:])
    listed = [[one.request_index, one.kind, one.level, one.explanation and one.explanation.share] for one in events]
    return {"requests": len(questions) - TIMELINE_BASELINE, "events": listed}
