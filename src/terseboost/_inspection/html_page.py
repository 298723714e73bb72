"""Rendering of a self-contained, responsive and printable HTML page."""

import base64
import hashlib
import io
import warnings
from collections.abc import Callable, Iterable, Mapping
from html import escape
from typing import Any

from .._extras import import_extra
from .drawing import Plot
from .layout import Block, TextTable, render_html

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 76rem; margin: 2rem auto; padding: 0 1rem;
  color: #1c2024; background: white }
h1, p, li, caption, figcaption { overflow-wrap: anywhere }
h1 { line-height: 1.2; margin-bottom: .4rem }
h2 { margin: 2.4rem 0 .6rem; border-bottom: 2px solid #1c2024; break-after: avoid }
p { max-width: 50rem } h2 + p { break-after: avoid }
nav { display: flex; flex-wrap: wrap; gap: .2rem 1.2rem } a { color: #15599c }
ul { display: flex; flex-wrap: wrap; gap: .5rem; padding: 0; list-style: none }
li { background: #eef2f6; border: 1px solid #dde2e8; border-radius: .4rem; padding: .3rem .8rem }
.plots { display: grid; gap: 1.2rem; margin: 1.2rem 0;
  grid-template-columns: repeat(auto-fill, minmax(min(20rem, 100%), 1fr)) }
figure { margin: 0 } figure, tr { break-inside: avoid } img { width: 100% }
.card { display: flex; flex-wrap: wrap; gap: 0 1.5rem; align-items: start; padding: .9rem 0;
  border-top: 1px solid #dde2e8; break-inside: avoid }
.card figure { flex: 0 1 26rem } .card .table { flex: 1 1 min-content; margin: .3rem 0 0;
  font-size: 13px }
.card :is(th, td) { padding: .15rem .45rem } .card caption { font-weight: 400; color: #5a626b }
.card td:not(:first-child) { white-space: nowrap }
@media screen and (min-width: 60rem) { .card td:first-child { min-width: 9rem } }
#scorecard :is(th, td) { padding-block: .1rem }
header { font-size: 1.08rem } .scrolling { max-height: 32rem; overflow-y: auto }
caption, figcaption { font-weight: 600 } caption { break-after: avoid }
input { font: inherit; padding: .4rem .6rem; width: min(24rem, 80%) }
.table { overflow-x: auto; margin: 1rem 0 }
#performance .table { display: inline-block; vertical-align: top; max-width: 100%;
  margin: 1rem 2rem 0 0 }
table { min-width: 17rem; border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .6rem; border-bottom: 1px solid #dde2e8; vertical-align: top }
th { border-color: #8a939d; vertical-align: bottom }
td { white-space: pre-line; overflow-wrap: break-word; max-width: 46rem }
#sign-off table { width: 100% } #sign-off td { padding-top: 1.8rem; width: 25% }
@media screen and (max-width: 40rem) {
  body { margin: 1rem auto } h1 { font-size: 1.5rem } table { font-size: 13px }
  th, td { padding: .25rem .35rem } #performance .table { display: block; margin-right: 0 }
  #performance table { font-size: 12px } #performance :is(th, td) { padding: .25rem .2rem }
  #features .prose :first-child:is(th, td) { flex: 2.5 0 0; min-width: 0; overflow-wrap: anywhere }
  .prose :is(table, caption, thead, tbody) { display: block }
  .prose tr:not([hidden]) { display: flex; flex-wrap: wrap; border-bottom: 1px solid #dde2e8 }
  .prose :is(th, td) { flex: 1 0 0; border: 0; white-space: nowrap; padding-bottom: 0 }
  .prose td:first-child { white-space: normal } .prose td:empty { padding: 0 }
  .prose :is(th, td):last-child { flex-basis: 90%; min-width: 0; white-space: pre-line;
    padding: 0 .35rem .3rem; color: #454c54 }
}
@page { margin: 16mm;
  @bottom-right { content: counter(page) " / " counter(pages); font: 8pt sans-serif } }
@media print {
  img { width: 88% }
  body { font-size: 9pt; margin: 0; padding: 0; max-width: none } nav, search { display: none }
  h2 { margin-top: 1.4rem } .table { overflow: visible } tr[hidden] { display: table-row }
  th, td { padding: 1.5pt 5pt } td { max-width: 12rem } td:last-child { max-width: none }
  table { min-width: 14rem }
  .wide table { font-size: 6pt } .wide :is(th, td) { padding: 1pt 2pt }
  .plots { display: block } figure { display: inline-block; width: 49%; vertical-align: top }
  .card { flex-wrap: nowrap; gap: 0 8pt; padding: 4pt 0 } .card figure { flex: 0 0 36% }
  .card img { width: 100% } .card .table { font-size: 6.5pt; flex: 1 1 0 }
  .card :is(th, td) { padding: 1pt 3pt } header { font-size: 10pt }
  .scrolling { max-height: none; overflow: visible }
  #sign-off { break-inside: avoid }
}
"""

_SCRIPT = """
const search = document.querySelector("search");
const rows = [...search.parentElement.querySelectorAll("tbody tr")];
const texts = rows.map(row => [...row.cells].map(cell => cell.textContent).join(" ").toLowerCase());
search.addEventListener("input", event => {
  const keywords = event.target.value.toLowerCase().split(" ");
  rows.forEach((row, index) => {
    row.hidden = !keywords.every(keyword => texts[index].includes(keyword));
  });
  search.querySelector("output").textContent = rows.filter(row => !row.hidden).length + " shown";
});
"""

_SEARCH_BOX_HTML = (
    '<search><input type="search" placeholder="Search the terms" aria-label="Search the terms"> '
    "<output></output></search>"
)
_FIGURE_SIZE = 4.8, 3.2  # inches
_MIN_WIDE_TABLE_COLUMNS = 13  # tables with this many columns are printed in a smaller font
# SVG text elements let the browser supply any glyph; a fixed salt makes the output deterministic.
_PLOT_SETTINGS = {
    "svg.fonttype": "none",
    "svg.hashsalt": "",
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def _render_block(block: Block) -> str:
    if not isinstance(block, TextTable):
        return render_html([block])
    # On narrow screens, a final text column after three or more others wraps to its own line.
    is_prose = block.alignment[3:].endswith("<") and any(row[-1] for row in block.rows)
    classes = "table"
    if is_prose:
        classes += " prose"
    if len(block.header) >= _MIN_WIDE_TABLE_COLUMNS:
        classes += " wide"
    return f'<div class="{classes}">{render_html([block])}</div>'


def render_blocks(blocks: Iterable[Block]) -> str:
    """Render paragraphs, and tables that scroll if the screen is too narrow."""
    return "\n".join(map(_render_block, blocks))


def render_list(lines: Iterable[str]) -> str:
    return f"<ul>{''.join(f'<li>{escape(line)}</li>' for line in lines)}</ul>"


def render_searchable(blocks: Iterable[Block]) -> str:
    """Render a search box, and `blocks` in a scrolling box. A page supports only one of these."""
    return f'{_SEARCH_BOX_HTML}<div class="scrolling">{render_blocks(blocks)}</div>'


def render_image(description: str, draw: Callable[[Any], Any]) -> str:
    """Call `draw` on a new matplotlib figure, and return an `img` element with inline SVG."""
    style = import_extra("matplotlib.style", "plot")
    layout_engine = import_extra("matplotlib.layout_engine", "plot")
    with (
        style.context(["default", _PLOT_SETTINGS]),
        warnings.catch_warnings(action="ignore", category=UserWarning),  # missing glyphs
    ):
        figure = import_extra("matplotlib.figure", "plot").Figure(_FIGURE_SIZE)
        import_extra("matplotlib.backends.backend_svg", "plot").FigureCanvasSVG(figure)
        draw(figure)
        # With a layout engine, `savefig` would draw the figure twice.
        (figure.get_layout_engine() or layout_engine.TightLayoutEngine()).execute(figure)
        figure.set_layout_engine(None)
        image = io.BytesIO()
        figure.savefig(image, format="svg", dpi=150, metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
    return f'<img alt="{escape(description)}" src="{source}" style="max-width:100%">'


def _render_figure(plot: Plot) -> str:
    title, draw = plot
    image_html = render_image(title, lambda figure: draw(ax=figure.subplots()))
    return f"<figure><figcaption>{escape(title)}</figcaption>{image_html}</figure>"


def render_plots(plots: Iterable[Plot]) -> str:
    """Render a grid of figures, or nothing if there are no `plots`."""
    figures_html = "".join(map(_render_figure, plots))
    return figures_html and f'<div class="plots">{figures_html}</div>'


def render_card(plot: Plot, table: TextTable) -> str:
    """Render a figure with a table beside it, or below it on a narrow screen."""
    return f'<div class="card">{_render_figure(plot)}{_render_block(table)}</div>'


def render_page(title: str, header_html: str, sections: Mapping[str, str]) -> str:
    """Render the document, with navigation links. `sections` maps each heading to its HTML."""
    anchors = {heading: heading.lower().replace(" ", "-") for heading in sections}
    links = "".join(f'<a href="#{anchor}">{heading}</a>' for heading, anchor in anchors.items())
    body = "\n".join(
        f'<section id="{anchors[heading]}"><h2>{heading}</h2>\n{html}</section>'
        for heading, html in sections.items()
    )
    digest = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="{policy}; script-src 'sha256-{digest}'">
<title>{escape(title)}</title><style>{_STYLE}</style></head><body>
<header><h1>{escape(title)}</h1>
{header_html}</header>
<nav>{links}</nav>
{body}
<script>{_SCRIPT}</script></body></html>
"""
