"""One look for every page. A page loads nothing and runs nothing, and all text in it is escaped."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from latentwatch import __version__
from latentwatch.util.files import replacing
from latentwatch.util.text import plain
from latentwatch.views.reports import cell_text
from latentwatch.views.reports.tables import Table

COLOURS = ("#0b6e4f", "#c8553d", "#2b59c3", "#b88700", "#7d3c98", "#008b9e", "#a0522d", "#555555")
_PLOTS: Any = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "svg.fonttype": "none",
    "font.family": "sans-serif",
    "text.parse_math": False,  # a model's name may hold a dollar sign
}
_TEMPLATES = Environment(
    loader=PackageLoader("latentwatch.views.reports"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters |= {"plain": plain, "cell_text": cell_text}


class Page:
    def __init__(self, title: str, notes: Sequence[str]) -> None:
        self._title, self._notes = title, notes
        self._parts: list[tuple[str, object]] = []  # the template's macro for each, and its argument

    def text(self, paragraph: str) -> None:
        self._parts.append(("text", paragraph))

    def tables(self, tables: Sequence[Table]) -> None:
        self._parts.append(("tables", tables))

    @contextmanager
    def plots(self, description: str, count: int = 1) -> Iterator[Sequence[Any]]:
        """Yields a row of axes. What is drawn with a label goes into one legend, beneath them all."""
        with matplotlib.rc_context(_PLOTS):
            figure, picture = Figure((11, 3.6), layout="constrained"), io.BytesIO()
            yield figure.subplots(1, count, squeeze=False)[0]
            named = {
                name: drawn
                for axes in figure.axes
                for drawn, name in zip(*axes.get_legend_handles_labels(), strict=True)
            }
            if named:
                figure.legend(list(named.values()), list(named), loc="outside lower center", ncols=3)
            figure.savefig(picture, format="svg", metadata={"Date": None})
        encoded = base64.b64encode(picture.getvalue()).decode()
        self._parts.append(("plots", {"description": description, "base64": encoded}))

    def save(self, path: Path) -> None:
        template = _TEMPLATES.get_template("report.html")
        text = template.render(title=self._title, notes=self._notes, parts=self._parts, version=__version__)
        with replacing(path) as file:
            file.write(text.encode(errors="replace"))


def label(text: str) -> str:
    """Shortens a name for a legend, and spells out the control characters that would break an SVG."""
    return plain(text)[-40:].lstrip("_")
