"""One look for every page. A page loads nothing and runs nothing, and all text in it is escaped."""

from __future__ import annotations

import base64
import html
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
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
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2420; background: #fff; max-width: 68rem; margin: 2rem auto;
  padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.6rem; border-bottom: 3px solid #0b6e4f; padding-bottom: .3rem } h2 { font-size: 1.1rem }
.row { display: flex; flex-wrap: wrap; gap: 0 3rem; align-items: flex-start } img { width: 100%; margin-top: 1rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem 1.2rem .2rem 0; text-align: left; border-bottom: 1px solid #dfe5e2; overflow-wrap: break-word }
th, footer { color: #5a6660; font-weight: 500 } footer { margin-top: 2rem }
"""


class Page:
    def __init__(self, title: str, notes: Sequence[str]) -> None:
        self._title = title
        self._parts = [f"<h1>{_markup(title)}</h1><p>{'<br>'.join(map(_markup, notes))}</p>"]

    def text(self, paragraph: str) -> None:
        self._parts.append(f"<p>{_markup(paragraph)}</p>")

    def tables(self, tables: Sequence[Table]) -> None:
        self._parts.append(f'<div class="row">{"".join(map(_table, tables))}</div>')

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
        source = f"data:image/svg+xml;base64,{base64.b64encode(picture.getvalue()).decode()}"
        self._parts.append(f'<img alt="{_markup(description)}" src="{source}">')

    def save(self, path: Path) -> None:
        head = (
            '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
            """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; """
            f"""style-src 'unsafe-inline'"><title>{_markup(self._title)}</title><style>{_STYLE}</style>"""
        )
        with replacing(path) as file:
            text = "\n".join([head, *self._parts, f"<footer>latentwatch {__version__}</footer></html>\n"])
            file.write(text.encode(errors="replace"))


def label(text: str) -> str:
    """Shortens a name for a legend, and spells out the control characters that would break an SVG."""
    return plain(text)[-40:].lstrip("_")


def _markup(text: str) -> str:
    return html.escape(plain(text))


def _table(table: Table) -> str:
    def row(tag: str, cells: Sequence[object]) -> str:
        return f"<tr>{''.join(f'<{tag}>{_markup(cell_text(cell))}</{tag}>' for cell in cells)}</tr>"

    body = row("th", table.header) + "".join(row("td", cells) for cells in table.rows)
    return f"<section><h2>{_markup(table.title)}</h2><table>{body}</table></section>"
