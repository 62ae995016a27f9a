"""Formulas as MathML, for a build that could not fetch MathJax. Browsers draw it with no script."""

from typing import Any

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.application import Sphinx


def _visit(translator: Any, node: Any) -> None:
    translator.body.append(convert(node.astext(), display="block" if isinstance(node, nodes.math_block) else "inline"))
    raise nodes.SkipNode


def register(app: Sphinx) -> str:
    """Add the renderer, and return its name."""
    app.add_html_math_renderer("mathml", (_visit, None), (_visit, None))
    return "mathml"
