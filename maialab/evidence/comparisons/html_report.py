"""A comparison as one HTML page that needs nothing else: no script, font or picture."""

import os
from html import escape
from pathlib import Path

import numpy as np

from maialab._support import files
from maialab._support.names import printable
from maialab.charts.data import Axis, Bars
from maialab.evidence.comparisons.comparison import Comparison
from maialab.uncertainty.intervals import show_ratio

# An end of an interval that is further from 1 than this factor is drawn there.
_FARTHEST = 32
_STYLE = """
body { font: 14px/1.4 system-ui, sans-serif; max-width: 58em; margin: 1.5em auto; padding: 0 1em }
h1 { font-size: 1.5em; margin-bottom: 0 } p, li { margin: .3em 0 }
svg { width: 100%; height: auto; max-width: 50em }
table { border-collapse: collapse; margin: .7em 0; flex: 1 1 auto }
.sides { display: flex; flex-wrap: wrap; gap: 0 2em }
th, td { text-align: left; padding: .15em .7em .15em 0; border-bottom: 1px solid #ddd; overflow-wrap: break-word }
.notes { color: #555; font-size: .9em } @media print { body { font-size: 11px; margin: 0 } }
"""


def _text(text: str) -> str:
    return escape(printable(text))


def _chart(comparison: Comparison) -> Bars:
    """Each basis's interval as a bar that changes colour at the ratio, on a logarithmic axis."""
    ratios = comparison.ratios
    ends = np.array([(r.low, np.clip(r.ratio, r.low, r.high), r.high) for r in ratios.values()])
    shown = np.nan_to_num(ends, nan=1.0).clip(1 / _FARTHEST, _FARTHEST)
    axis = Axis(
        f"Tokens per MW, {comparison.a.title} over {comparison.b.title}",
        True,
        (min(shown.min(), 1) / 1.5, max(shown.max(), 1) * 2.5),
    )
    parts = dict(zip(("80% interval, below the ratio", "And above it"), np.diff(shown).T, strict=True))
    labels = [show_ratio(r.ratio) for r in ratios.values()]
    return Bars(
        axis,
        list(ratios),
        parts,
        labels,
        dict(zip(parts, ("sky", "blue"), strict=True)),
        {"Level": 1.0},
        shown[:, 0].tolist(),
    )


def save_page(comparison: Comparison, path: str | os.PathLike[str], *, force: bool = False) -> None:
    """Write a comparison as one self-contained HTML page. It takes `force` to replace a file that was edited.

    >>> import tempfile
    >>> from maialab import evidence
    >>> found = evidence.compare("maia300", "h200", "llama-3.1-8b", context="8k", chips=1, draws=100)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save_page(found, f"{folder}/comparison.html")
    """
    from maialab.charts.plots import svg  # matplotlib is slow to import

    picture = svg(_chart(comparison))
    title = _text(f"{comparison.a.title} against {comparison.b.title}")
    said = [comparison.executions, *comparison.formats(), *comparison.findings()]
    findings, notes = ("".join(f"<li>{_text(line)}</li>" for line in lines) for lines in (said, comparison.notes))
    page = f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title><style>{_STYLE}</style>
<h1>{title}</h1><p>{_text(str(comparison.bench))}.</p>
{comparison.verdicts()._repr_html_()}{picture}<ul>{findings}</ul>
<div class="sides">{"".join(comparison.table(basis)._repr_html_() for basis in comparison.bases)}</div>
<ul class="notes">{notes}<li>Made by maialab, an independent model built from public information.</li></ul></html>
"""
    with files.whole_file(Path(path), force=force) as file:
        file.write(page.encode())
