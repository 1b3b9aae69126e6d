"""A summary as HTML. Its styles are inline and its colours translucent, so that it suits any notebook and theme."""

import html
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

from fastkmeans.summary.wording import FULL_COLOUR, View

if TYPE_CHECKING:
    from fastkmeans.summary.summary import Summary

MAX_FEATURES, MAX_CLUSTERS = 30, 20
CELL = "padding:3px 9px;white-space:nowrap;vertical-align:top;text-align:right;"
LEFT, FAINT, RULED = "text-align:left;", "opacity:.7;", "border-top:1px solid rgba(128,128,128,.25);"


def _escape(text: str) -> str:
    """MathJax pairs dollar signs only within one element, and not every notebook heeds the classes that turn it off."""
    return html.escape(text).replace("$", "<span>$</span>")


def _cell(markup: str, style: str = "", tag: str = "td") -> str:
    return f'<{tag} style="{CELL}{style}">{markup}</{tag}>'


def _table(headings: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    body = "".join(f'<tr style="background:none;{RULED}">{"".join(cells)}</tr>' for cells in rows)
    table = f"<thead><tr>{''.join(headings)}</tr></thead><tbody>{body}</tbody>"
    return f'<div style="overflow-x:auto"><table style="border-collapse:collapse;margin:8px 0">{table}</table></div>'


def _shade(score: float) -> str:
    strength = 0 if math.isnan(score) else min(abs(score) / FULL_COLOUR, 1)
    return f"background:rgba({'214,72,56' if score > 0 else '52,126,204'},{0.65 * strength:.2f});"


def _bar(share: float) -> str:
    return f"min-width:5em;background:linear-gradient(to right,rgba(128,128,128,.3) {share:.1%},transparent 0);"


def _clusters(summary: "Summary", view: View) -> str:
    sizes, rows = view.sizes(), []
    for c, *figures in zip(view.clusters, *sizes.values(), strict=True):
        styles, traits = {"cluster": f"{LEFT}font-weight:bold;", "share": _bar(summary.shares[c])}, view.traits(c)
        cells = [_cell(_escape(text), styles.get(name, "")) for name, text in zip(sizes, figures, strict=True)]
        named = "<br>".join(f"{trait.direction} <b>{_escape(trait.feature)}</b>" for trait in traits)
        versus = "<br>".join(_escape(trait.versus) for trait in traits)
        rows.append([*cells, _cell(named or "nothing stands out", LEFT), _cell(versus, LEFT)])
    headings = [*sizes, "set apart by", "mean vs other rows"]
    return _table((_cell(name, LEFT * (not 0 < j < len(sizes)), "th") for j, name in enumerate(headings)), rows)


def _means(summary: "Summary", view: View) -> str:
    rows = []
    for at, f in enumerate(view.features):
        means = map(_cell, map(_escape, view.means[at]), [*map(_shade, view.scores[at]), FAINT])
        explained = _cell(_escape(view.explained[at]), _bar(summary.feature_explained[f]))
        rows.append([_cell(_escape(view.names[at]), LEFT, "th"), *means, explained])
    headings = (_cell(_escape(name), tag="th") for name in [*view.labels, "all", "explained"])
    return _table([_cell("mean in cluster", LEFT, "th"), *headings], rows)


def as_html(summary: "Summary") -> str:
    view = View(summary, MAX_FEATURES, MAX_CLUSTERS)
    tables = _clusters(summary, view) + (_means(summary, view) if view.features else "")
    notes = ["Red is above the other rows, and blue is below."] * bool(view.features) + view.notes()
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><b>{_escape(view.headline())}</b>{tables}'
        f'<div style="font-size:smaller;{FAINT}">{"<br>".join(map(_escape, notes))}</div></div>'
    )
