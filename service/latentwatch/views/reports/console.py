"""The Rich console that commands and the demo print to."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

PIPED_WIDTH = 160  # so that grep finds a model's name in one piece


def console(stderr: bool = False) -> Console:
    from rich.console import Console

    piped = not (sys.stderr if stderr else sys.stdout).isatty()
    return Console(markup=False, highlight=False, emoji=False, stderr=stderr, width=PIPED_WIDTH if piped else None)
