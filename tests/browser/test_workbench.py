"""The workbench in a browser, against the same Python in CPython."""

import json
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from maialab.course.workbench import default_setting, view_of
from tests.browser.test_explorers import assert_agrees
from tests.course.test_workbench import CONFIG, GOOD, ask

pytestmark = [pytest.mark.browser, pytest.mark.usefixtures("compiled_pyodide")]

PAGE = "chapters/workbench.html"
MARKUP = "<img src=x onerror=alert(1)>'s.json"
DROP = """([name, bytes]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
  const event = new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true });
  document.querySelector("article h1").dispatchEvent(event);
}"""


@pytest.fixture(params=[1280, 390], ids=["desktop", "phone"])
def width(request, page):
    page.set_viewport_size({"width": request.param, "height": 800})
    problems = []
    page.on("pageerror", lambda error: problems.append(error.message))
    yield request.param
    assert not problems


def opened(page, address):
    page.goto(address)
    return page.locator("maia-workbench")


def assert_shows(bench, setting):
    """The browser's Python agrees with CPython, its result is drawn, and all of it is on the screen."""
    expect(bench).to_have_attribute("data-state", "ready")
    got = bench.evaluate("node => node.view")
    got.pop("refusals", None)
    # Two builds of zlib may pack one config differently.
    packed = {"config": got["setting"]["config"]} if "config" in setting else {}
    view = json.loads(json.dumps(view_of(setting, intervals=True)))
    assert_agrees(got, view | {"setting": setting | packed} | ({"link": got["link"]} if packed else {}), 1e-9)
    cells = [cell for section in view["sections"] for row in section["rows"] for cell in row]
    assert bench.locator("tbody :is(th, td) > span").all_text_contents() == [cell["text"] for cell in cells]
    assert bench.locator("tbody small").all_text_contents() == [cell["aside"] for cell in cells if cell["aside"]]
    assert bench.locator(".maia-command").all_text_contents() == [side["command"] for side in view["sides"]]
    assert bench.locator("svg[role=img]").count() == sum(bool(section["chart"]) for section in view["sections"])
    rights = bench.locator("*:visible").evaluate_all("nodes => nodes.map((node) => node.getBoundingClientRect().right)")
    assert max(rights) <= bench.page.viewport_size["width"]


def test_settings_and_changed_figures_agree_with_cpython_and_travel_in_a_link(page, site, width):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    bench = opened(page, site + PAGE)
    setting = default_setting()
    assert_shows(bench, setting)

    bench.get_by_label("Model", exact=True).select_option("deepseek-v3")
    bench.get_by_label("Batch").fill("1k")
    a, b = (bench.get_by_role("group", name=f"Side {letter}") for letter in "AB")
    a.get_by_text("More of the layout").press("Enter")
    for label in ("(tp)", "(ep)", "Attention DP"):
        a.get_by_label(label).fill("32")
    setting |= {"model": "deepseek-v3", "batch": "1k", "a.tp": "32", "a.ep": "32", "a.attention_dp": "32"}
    assert_shows(bench, setting)
    expect(bench.locator(".maia-problems")).to_contain_text("It would fit with")

    b.get_by_label("(tp)").fill("32")
    a.get_by_text("Change the chip's figures").press("Enter")
    expect(a.get_by_text("18 TB/s (published)")).to_be_visible()
    a.get_by_label("Figure", exact=True).focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.keyboard.type("20")
    bandwidth = a.get_by_role("textbox", name="hbm.bandwidth")
    setting |= {"b.tp": "32", "a.hbm.bandwidth": "20"}
    assert_shows(bench, setting)
    expect(bandwidth).to_have_attribute("aria-invalid", "true")
    expect(a.get_by_text("give its unit")).to_be_visible()
    page.keyboard.type(" TB/s")
    a.get_by_label("Figure", exact=True).select_option("control.execution")
    a.get_by_role("button", name="Change", exact=True).click()
    a.get_by_role("combobox", name="control.execution").select_option("kernel by kernel")
    bench.get_by_label("Phase").select_option("prefill")
    bench.get_by_label("Prompt", exact=True).fill("128")
    setting |= {"a.hbm.bandwidth": "20 TB/s", "a.control.execution": "kernel by kernel", "phase": "prefill"}
    setting |= {"prompt": "128"}
    assert_shows(bench, setting)
    expect(bench.get_by_label("Context", exact=True)).to_be_hidden()

    bench.get_by_role("button", name="Copy command A").click()
    assert page.evaluate("navigator.clipboard.readText()") == view_of(setting)["sides"][0]["command"]
    link = bench.get_by_role("link", name="Link to this setting").evaluate("link => link.href")
    assert link == page.url and not urlsplit(link).query
    page.goto("about:blank")
    assert_shows(opened(page, link), setting)
    expect(bandwidth).to_have_value("20 TB/s")
    a.get_by_role("button", name="Remove the change to hbm.bandwidth").click()
    del setting["a.hbm.bandwidth"]
    assert_shows(bench, setting)


def test_a_config_is_dropped_refused_and_linked_and_its_name_stays_text(page, site, width):
    bench = opened(page, site + PAGE)
    bench.get_by_label("Batch").fill("5")
    data = json.dumps(CONFIG).encode("utf-16")
    page.evaluate(DROP, [MARKUP, list(data)])
    expect(bench.locator("[name=model] :checked")).to_have_text(MARKUP)
    setting = ask({"batch": "5"}, dropped={MARKUP: data})["setting"]
    assert_shows(bench, setting)

    with page.expect_file_chooser() as chooser:
        bench.get_by_role("button", name="Choose a config.json").press("Enter")
    chooser.value.set_files({"name": "b.json", "mimeType": "", "buffer": b'{"model_type": "<b>mamba</b>"}'})
    expect(bench.get_by_role("alert")).to_contain_text("b.json: the architecture '<b>mamba</b>' is not modelled")
    assert_shows(bench, setting)
    assert not bench.locator("img, [role=alert] b").count()

    page.reload()
    assert_shows(bench, setting)
    page.goto(page.url[:-40])
    expect(bench.get_by_role("alert")).to_contain_text("config is missing or damaged")
    assert_shows(bench, default_setting() | {"batch": "5"})


def test_the_default_is_shown_before_python_starts_and_is_dimmed_once_stale(page, site):
    held = []
    page.route("**/pyodide.asm.wasm", lambda route: held.append(route))
    bench = opened(page, site + PAGE)
    results = bench.locator(".maia-results")
    expect(results).to_contain_text(view_of(default_setting())["sections"][0]["rows"][0][1]["text"])
    expect(results).to_have_css("opacity", "1")
    bench.get_by_label("System B").select_option("h200")
    expect(bench.get_by_role("status")).to_contain_text("for an earlier setting")
    expect(results).not_to_have_css("opacity", "1")
    while not held:
        page.wait_for_timeout(100)
    held[0].continue_()
    assert_shows(bench, default_setting() | {"b.system": "h200"})
    expect(results).to_have_css("opacity", "1")


def test_a_failure_loses_nothing_and_can_be_retried(page, site):
    page.route("**/maialab-*.zip", lambda route: route.fulfill(status=404))
    bench = opened(page, site + PAGE + "#batch=3")
    expect(bench.get_by_role("status")).to_contain_text("could not be fetched")
    page.unroute("**/maialab-*.zip")
    bench.get_by_role("button", name="Try again").click()
    assert_shows(bench, default_setting() | {"batch": "3"})
    page.evaluate(DROP, ["deep.json", list(b"[" * 100_000)])
    expect(bench.get_by_role("alert")).to_contain_text("deep.json")
    assert_shows(bench, default_setting() | {"batch": "3"})
    page.evaluate(DROP, ["config.json", list(GOOD)])
    expect(bench.get_by_role("alert")).to_be_empty()
    assert_shows(bench, ask({"batch": "3"}, dropped={"config.json": GOOD})["setting"])


def test_opened_as_a_file_it_shows_the_default_and_says_why(page, site_folder):
    bench = opened(page, (site_folder.resolve() / PAGE).as_uri())
    expect(bench.get_by_role("status")).to_contain_text("opened as a file")
    expect(bench.get_by_label("Batch")).to_be_disabled()
    expect(bench.locator(".maia-command").first).to_contain_text("maialab decode")
