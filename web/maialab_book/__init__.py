"""The Sphinx extension that turns plain notebooks into the site.

The notebooks use no MyST syntax, so that they read well in any viewer. Here, as each is read, its cell tags
become figures, exercises and folded solutions, and its explorers become live elements.
"""

import gc
import json
import re
import shutil
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.util import logging

from . import (
    appendix,
    archives,
    assets,
    docstrings,
    exercises,
    glossary,
    mathml,
    notebooks,
    scripts,
    search,
    sources,
    stored_views,
    workbench,
)

WEB = Path(__file__).parent.parent
# What Jupyter Book puts in place of an address that _config.yml does not give.
_NO_REPOSITORY = "https://github.com/executablebooks/jupyter-book"
_LAUNCHERS = {"binderhub_url": "https://mybinder.org", "colab_url": "https://colab.research.google.com"}
_MATH_AND_PUNCTUATION = re.compile(r'<span class="math [^>]*>[^<]*</span>[.,:;?)]+')

logger = logging.getLogger(__name__)


class Book:
    """The extension's state for one build: which browser assets could be had."""

    def __init__(self, app: Sphinx) -> None:
        self.problem = ""
        self.files: dict[str, str] = {}
        try:
            self.fetched = assets.fetch(WEB, Path(app.srcdir) / ".cache" / "web")
            package = archives.package()
            served = [archives.standard_library(self.fetched), archives.numpy(self.fetched), package]
            self.compiled = archives.compile_all(served, self.fetched)
            self.views = stored_views.folder_name(package.digest)
            self.files = {f"data-{archive.stem}": archive.name for archive in served} | {"data-views": self.views}
        except assets.UnavailableError as error:
            self.problem = str(error)

    def configure(self, app: Sphinx, config: Config) -> None:
        """Point the site at local files only."""
        config.html_static_path.append(str(WEB / "static"))
        app.add_css_file("book.css")
        app.add_css_file("reference.css")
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
        elif name in appendix.GENERATORS:
            source[0] = appendix.for_site(name, source[0])
        elif workbench.MARKER in source[0]:
            source[0] = source[0].replace(workbench.MARKER, workbench.element(live=not self.problem))

    def page(self, app: Sphinx, name: str, template: str, context: dict[str, Any], doctree: object) -> None:
        """Give a page the scripts that it needs, and its last touches."""
        scripts.add(app, context, self.files)
        if "body" in context:
            # A browser would let a line end between a formula and its punctuation.
            context["body"] = _MATH_AND_PUNCTUATION.sub(r'<span class="text-nowrap">\g<0></span>', context["body"])
        exercises.add_progress(app, name, context, live=not self.problem)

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
        for path in self.compiled:
            shutil.copy(path, vendor)
        pages = (Path(app.outdir, f"{name}.html") for name in app.env.found_docs)
        stored_views.install(pages, vendor / self.views, self.fetched / "views")


def setup(app: Sphinx) -> dict[str, Any]:
    """Connect the extension."""
    # Sphinx keeps every page's tree. At the usual threshold, collecting garbage is a third of its time.
    gc.set_threshold(100_000)
    docstrings.connect(app)
    glossary.connect(app)
    sources.connect(app)
    search.connect(app)
    book = Book(app)
    app.connect("config-inited", book.configure)
    # Pages depend on the package and the catalog, which Sphinx does not watch.
    app.connect("env-get-outdated", lambda app, env, *changes: list(env.found_docs))
    app.connect("source-read", book.read)
    app.connect("html-page-context", book.page, priority=900)
    app.connect("build-finished", book.finish)
    return {"parallel_read_safe": True, "parallel_write_safe": False}
