"""The Sphinx extension that turns plain notebooks into the site.

The notebooks use no MyST syntax, so that they read well in any viewer. Here, as each is read, its cell tags
become figures, exercises and folded solutions, and its explorers become live elements.
"""

import json
import shutil
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.util import logging

from . import appendix, assets, docstrings, mathml, notebooks

WEB = Path(__file__).parent.parent
# What Jupyter Book puts in place of an address that _config.yml does not give.
_NO_REPOSITORY = "https://github.com/executablebooks/jupyter-book"
_LAUNCHERS = {"binderhub_url": "https://mybinder.org", "colab_url": "https://colab.research.google.com"}

logger = logging.getLogger(__name__)


class Book:
    """The extension's state for one build: which browser assets could be had."""

    def __init__(self, app: Sphinx) -> None:
        self.problem = ""
        try:
            self.fetched = assets.fetch(WEB, Path(app.srcdir) / ".cache" / "web")
        except assets.UnavailableError as error:
            self.problem = str(error)
        self.package = assets.package_archive()

    def configure(self, app: Sphinx, config: Config) -> None:
        """Point the site at local files only."""
        config.html_static_path.append(str(WEB / "static"))
        app.add_css_file("book.css")
        if config.html_theme_options.get("repository_url") not in ("", None, _NO_REPOSITORY):
            config.html_theme_options["launch_buttons"] |= _LAUNCHERS
        if self.problem:
            config.html_math_renderer = mathml.register(app)
        else:
            config.mathjax_path = "live/mathjax/tex-chtml-full.js"

    def read(self, app: Sphinx, name: str, source: list[str]) -> None:
        """Rewrite a page's source before it is parsed."""
        if str(app.env.doc2path(name)).endswith(".ipynb"):
            source[0] = json.dumps(notebooks.for_site(json.loads(source[0]), live=not self.problem))
        elif appendix.MARKER in source[0]:
            source[0] = source[0].replace(appendix.MARKER, appendix.hardware_tables())

    def page(self, app: Sphinx, name: str, template: str, context: dict[str, Any], doctree: object) -> None:
        """Give a page the scripts that it needs, and no others."""
        # Jupyter Book adds Thebe to every page, and Thebe would fetch from other sites.
        for files in (context["script_files"], context["css_files"]):
            files[:] = [f for f in files if "thebe" not in f"{f.filename}{f.attributes.get('body', '')}".lower()]
        if "<maia-explorer" in context.get("body", ""):
            for script in ("live/d3/d3.min.js", "live/plot/plot.umd.min.js", "charts.js"):
                app.add_js_file(script, loading_method="defer")
            numpy = assets.numpy_wheel(self.fetched)
            archives: dict[str, Any] = {"data-numpy": numpy.name, "data-package": self.package.name}
            app.add_js_file("explorer.js", loading_method="defer", **archives)

    def finish(self, app: Sphinx, error: Exception | None) -> None:
        """Copy the browser's assets in, or say why there are none."""
        if error or app.builder.format != "html":
            return
        vendor = Path(app.outdir) / "_static" / "live"
        shutil.rmtree(vendor, ignore_errors=True)
        if self.problem:
            # Not a warning: the book must build without npm, even with warnings as errors.
            logger.info(f"The explorers are still figures in this build: {self.problem}", color="yellow")
            return
        assets.install(self.fetched, vendor)
        (vendor / self.package.name).write_bytes(self.package.data)


def setup(app: Sphinx) -> dict[str, Any]:
    """Connect the extension."""
    docstrings.connect(app)
    book = Book(app)
    app.connect("config-inited", book.configure)
    # Pages depend on the package and the catalog, which Sphinx does not watch.
    app.connect("env-get-outdated", lambda app, env, *changes: list(env.found_docs))
    app.connect("source-read", book.read)
    app.connect("html-page-context", book.page, priority=900)
    app.connect("build-finished", book.finish)
    return {"parallel_read_safe": True, "parallel_write_safe": True}
