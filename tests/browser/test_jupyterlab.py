import json
import os
import secrets
import shutil
import subprocess
import sys
import time

import pytest
from playwright.sync_api import expect

from maialab.course.explorers import EXPLORERS
from tests import toys

pytestmark = pytest.mark.browser

OPTIONS = [
    "--no-browser",
    "--ip=127.0.0.1",
    "--LabApp.expose_app_in_browser=True",
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
    *["--allow-root"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
]
IDLE = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"


@pytest.fixture(scope="module")
def lab(browser, tmp_path_factory):
    """The address of a JupyterLab on a copy of the chapters, with {} for a notebook's name."""
    home, token = tmp_path_factory.mktemp("lab"), secrets.token_hex()
    shutil.copytree(toys.ROOT / "chapters", home / "chapters")
    folders = ("JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR")
    settings = os.environ | dict.fromkeys(folders, str(home)) | {"JUPYTER_TOKEN": token}
    server = subprocess.Popen([sys.executable, "-m", "jupyterlab", *OPTIONS], cwd=home / "chapters", env=settings)
    try:
        deadline = time.monotonic() + 120
        while not (started := [path for path in home.glob("jpserver-*.json") if path.stat().st_size]):
            assert server.poll() is None and time.monotonic() < deadline, "JupyterLab did not start"
            time.sleep(0.2)
        yield f"http://127.0.0.1:{json.loads(started[0].read_bytes())['port']}/lab/tree/{{}}?reset&token={token}"
    finally:
        server.terminate()
        server.wait(60)


def test_a_slider_moves_the_picture_in_jupyterlab(page, lab):
    page.set_viewport_size({"width": 1280, "height": 2000})
    page.goto(lab.format("index.ipynb"))
    page.wait_for_function(IDLE)
    page.evaluate("() => { jupyterapp.commands.execute('notebook:run-all-cells') }")
    readout, image = page.locator(".maia-readout b"), page.locator("img.widget-image")
    expect(readout).to_have_text(list(EXPLORERS["decode-time"].view().readout.values()))
    before = image.get_attribute("src")
    page.locator(".noUi-handle").first.press("ArrowRight")
    expect(readout).to_have_text(list(EXPLORERS["decode-time"].view(batch=48).readout.values()))
    expect(image).not_to_have_attribute("src", before)


def test_solutions_are_folded_in_jupyterlab(page, lab):
    page.set_viewport_size({"width": 1280, "height": 20_000})
    page.goto(lab.format("01-what-a-token-costs.ipynb"))
    expect(page.locator("strong", has_text="Exercise 1.2.")).to_be_visible()
    answer = page.get_by_text("The peak was a distraction").filter(visible=True)
    expect(answer).to_have_count(0)
    expect(page.get_by_text("2 * small.parameters").filter(visible=True)).to_have_count(0)
    expect(page.get_by_text("To go much faster").filter(visible=True)).to_have_count(0)
    page.locator("details.solution summary").first.click()
    expect(answer).to_have_count(1)
