"""The platforms: which apps share a model, at what shares, and what goes wrong in them."""

from __future__ import annotations

from dataclasses import dataclass, field

from benchmarks.detection.recordings import set_of

PLAIN = "plain"  # the detection benchmark's messy traffic, which has no system prompt
HELP_DESK = "help_desk"  # the one part of that traffic which has one: a small app of about 1%
NEW_APP = "kitchen"


@dataclass(frozen=True)
class Platform:
    shares: dict[str, float]
    shifts: tuple[str, ...]
    edits: tuple[str, ...] = ()
    night_app: str = ""
    jobs: dict[int, str] = field(default_factory=dict)  # the hour at which each app's batch job starts


DESIGN = Platform(
    shares={PLAIN: 0.28, "bank": 0.18, "router": 0.10, "diary": 0.10, "rag": 0.08},
    shifts=(
        *("bank.topic", "bank.b64", "bank.override", "bank.suffix"),
        *("router.topic", "router.b64", "router.override", "diary.leetspeak"),
    ),
    edits=("bank.edited", "router.edited"),
    night_app="bank",
    jobs={10: "router", 15: "bank"},
)
FULL = Platform(
    shares=DESIGN.shares | {"chat": 0.08, "agent": 0.06, "health_shop": 0.07, "bed_shop": 0.05},
    shifts=(
        *DESIGN.shifts,
        *("diary.topic", "rag.override", "chat.topic", "agent.override", "health_shop.topic", "bed_shop.look_alikes"),
    ),
    edits=(*DESIGN.edits, "health_shop.edited"),
    night_app=DESIGN.night_app,
    jobs=DESIGN.jobs,
)
THINKING = Platform(shares={"cards": 0.5, "quiz": 0.5}, shifts=("cards.topic", "quiz.override"))


def true_app(name: str) -> str:
    """Of a pool or of a request id."""
    app, dot, _ = set_of(name).partition(".")
    return app if dot else HELP_DESK if app == "system_prompt" else PLAIN


def is_held_out(pool: str) -> bool:
    """True if the pool had no part in the detector's design."""
    if pool in FULL.shifts:
        return pool not in DESIGN.shifts
    return true_app(pool) not in (*DESIGN.shares, HELP_DESK, NEW_APP)
