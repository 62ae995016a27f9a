import os
import shutil
import subprocess
import sysconfig
import threading
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from filelock import FileLock
from playwright.sync_api import expect, sync_playwright

from tests import toys
from tools import tasks
from tools.printing import PrintingError, pdf

PATIENCE = 60_000  # milliseconds
expect.set_options(timeout=PATIENCE)

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
_OFFLINE = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
# Tabs in one process share the code that it has compiled.
_SHARED = ["--process-per-site"]


def unavailable(reason):
    (pytest.fail if os.environ.get("MAIALAB_REQUIRE_BROWSER") else pytest.skip)(reason)


# Playwright keeps an event loop running, which the worker's other tests must not find.
@pytest.fixture(scope="module")
def browser():
    try:
        found = pdf.find_browser()
    except PrintingError as error:
        unavailable(str(error))
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=_QUIET + _OFFLINE + _SHARED)


def pytest_collection_modifyitems(items):
    """Start with the build, so that no other worker has to wait for it."""
    items.sort(key=lambda item: item.path != Path(__file__).with_name("test_site.py"))


@pytest.fixture(scope="session")
def built(tmp_path_factory, worker_id):
    """The site that MAIALAB_SITE names, or else a new build in _build/html, with warnings as errors.

    The first worker that needs it builds it for all.
    """
    if folder := os.environ.get("MAIALAB_SITE"):
        return Path(folder)
    own = tmp_path_factory.getbasetemp()
    status = (own if worker_id == "master" else own.parent) / "build-status"
    with FileLock(status.with_suffix(".lock")):
        if not status.exists():
            program = shutil.which("jupyter-book", path=sysconfig.get_path("scripts"))
            done = subprocess.run([program, "build", "--all", "--warningiserror", "--keep-going", toys.ROOT])
            status.write_text(str(done.returncode), encoding="utf-8")
    assert status.read_text(encoding="utf-8") == "0", "the book did not build"
    return tasks.SITE


@pytest.fixture(scope="session")
def site_folder(built):
    if not (built / "_static/live").is_dir():
        unavailable("the site was built without its live explorers, for want of npm or a network")
    return built


@pytest.fixture(scope="session")
def address(site_folder):
    """The site is served under a sub-path, as it would be on most hosts."""
    with tasks.serve(site_folder.parent, 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/{site_folder.name}/"
        server.shutdown()


def new_context(browser):
    context = browser.new_context(viewport={"width": 1280, "height": 720})
    context.set_default_timeout(PATIENCE)
    return context


@pytest.fixture(scope="module")
def shared_context(browser):
    with new_context(browser) as context:
        yield context


@pytest.fixture(scope="module")
def site(address, shared_context):
    """The site's address. One tab stays open on it, which keeps its process alive and can clear its storage."""
    shared_context.new_page().goto(f"{address}_static/favicon.svg")
    return address


@pytest.fixture(scope="module")
def compiled_pyodide(site, shared_context):
    """A Python keeps running in that tab, so that no later one has to compile Pyodide again."""
    (tab,) = shared_context.pages
    tab.goto(f"{site}chapters/index.html")
    tab.evaluate("maia.python.ask('maialab')")


@pytest.fixture
def context(request, browser, shared_context):
    """The module's context, which is cleared after each test. A fake clock cannot be cleared, so it gets its own."""
    if "clock" in request.fixturenames:
        with new_context(browser) as context:
            yield context
        return
    kept = shared_context.pages
    yield shared_context
    for tab in set(shared_context.pages) - set(kept):
        tab.close()
    for tab in kept:
        tab.evaluate("localStorage.clear()")
    shared_context.clear_permissions()


@pytest.fixture
def clock(context):
    context.clock.install()
    return context.clock


@pytest.fixture
def without_explorers(context):
    """The first Python of each page, which is its explorers', never starts. Starting it takes most of a short test."""
    with context.add_init_script("""{
        const real = Worker;
        window.Worker = function () {
            window.Worker = real;
            return { postMessage() {}, terminate() {} };
        };
    }"""):
        yield


@pytest.fixture
def page(context):
    """A page on which a request to any other host, which the browser cannot reach, fails the test."""
    asked = []

    def note(request):
        asked.append(request.url)

    context.on("request", note)
    with context.new_page() as page:
        yield page
    context.remove_listener("request", note)
    assert [url for url in asked if urlsplit(url).hostname not in (None, "127.0.0.1")] == []
