"""A comparison as one HTML page that needs nothing else: no script, font or picture."""

import math
import os
from html import escape
from pathlib import Path

from maialab._support import files
from maialab._support.names import printable
from maialab.evidence.comparisons.comparison import Comparison
from maialab.uncertainty.intervals import show_ratio, show_ratios

_STYLE = """
body { font: 14px/1.4 system-ui, sans-serif; max-width: 58em; margin: 1.5em auto; padding: 0 1em }
h1 { font-size: 1.5em; margin-bottom: 0 } p, li { margin: .3em 0 } svg { width: 100%; max-width: 44em }
table { border-collapse: collapse; margin: .7em 0; flex: 1 1 auto }
.sides { display: flex; flex-wrap: wrap; gap: 0 2em }
th, td { text-align: left; padding: .15em .7em .15em 0; border-bottom: 1px solid #ddd; overflow-wrap: break-word }
.notes { color: #555; font-size: .9em } @media print { body { font-size: 11px; margin: 0 } }
"""


def _text(text: str) -> str:
    return escape(printable(text))


def _picture(comparison: Comparison) -> str:
    """Each basis's interval as a bar, on a logarithmic axis with 1 in the middle."""
    ratios = comparison.ratios
    bottom = 10 + 30 * len(comparison.bases)
    ends = [abs(math.log2(x)) for r in ratios.values() for x in (r.low, r.ratio, r.high) if 0 < x < math.inf]
    reach = min(max(math.ceil(max(ends, default=1)), 1), 5)

    def at(ratio: float) -> float:
        return 400 + 220 * min(max(math.log2(ratio) / reach if ratio else -1, -1), 1)

    parts = []
    for power in range(-reach, reach + 1):
        x = at(2.0**power)
        color = "#ddd" if power else "#222"
        label = f"{2**power}×" if power >= 0 else f"1/{2**-power}"
        parts.append(f'<path d="M{x:.0f} 5V{bottom}" stroke="{color}"/>')
        parts.append(f'<text x="{x:.0f}" y="{bottom + 16}" text-anchor="middle">{label}</text>')
    for y, (title, ratio) in zip(range(22, bottom, 30), ratios.items(), strict=True):
        parts.append(f'<text x="0" y="{y + 5}">{title}</text>')
        if not math.isnan(ratio.low + ratio.ratio):
            parts.append(
                f'<path d="M{at(ratio.low):.0f} {y}H{at(ratio.high):.0f}" stroke="#56b4e9" stroke-width="12"/>'
            )
            parts.append(f'<circle cx="{at(ratio.ratio):.0f}" cy="{y}" r="6" fill="#003d60"/>')
    label = " ".join(
        f"{title}: {show_ratio(r.ratio)}, from {show_ratios(r.low, r.high)}." for title, r in ratios.items()
    )
    return f'<svg viewBox="0 0 640 {bottom + 22}" role="img" aria-label="{label}" font-size="13">{"".join(parts)}</svg>'


def save_page(comparison: Comparison, path: str | os.PathLike[str], *, force: bool = False) -> None:
    """Write a comparison as one self-contained HTML page. It takes `force` to replace a file that was edited.

    >>> import tempfile
    >>> from maialab import evidence
    >>> found = evidence.compare("maia300", "h200", "llama-3.1-8b", context="8k", chips=1, draws=100)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save_page(found, f"{folder}/comparison.html")
    """
    title = _text(f"{comparison.a.title} against {comparison.b.title}")
    said = [comparison.executions, *comparison.formats(), *comparison.findings()]
    findings, notes = ("".join(f"<li>{_text(line)}</li>" for line in lines) for lines in (said, comparison.notes))
    page = f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title><style>{_STYLE}</style>
<h1>{title}</h1><p>{_text(str(comparison.bench))}.</p>
{comparison.verdicts()._repr_html_()}{_picture(comparison)}<ul>{findings}</ul>
<div class="sides">{"".join(comparison.table(basis)._repr_html_() for basis in comparison.bases)}</div>
<ul class="notes">{notes}<li>Made by maialab, an independent model built from public information.</li></ul></html>
"""
    with files.whole_file(Path(path), force=force) as file:
        file.write(page.encode())
