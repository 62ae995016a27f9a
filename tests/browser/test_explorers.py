import json
import re

import pytest
from maialab_book.stored_views import DIGITS, stored_positions
from playwright.sync_api import expect

from maialab.course.explorers import EXPLORERS
from tests import toys
from tests.contents import chapter_page

pytestmark = [pytest.mark.browser, pytest.mark.usefixtures("compiled_pyodide")]

PAGES = re.findall(r"(?:root|file): (\S+)", (toys.ROOT / "_toc.yml").read_text(encoding="utf-8"))
PACKAGE = "**/maialab-*.zip"
TYPED = ("0", "1e300", "−2.5e-3", "1,024", "1/3")
# All in one call, since each search of a chapter's page for an element is slow.
SHOWN = """node => ({
    name: node.getAttribute("name"),
    view: node.view,
    readout: [...node.querySelectorAll(".maia-readout b")].map((each) => each.textContent),
    problem: node.querySelector(".maia-problem").textContent,
})"""


def assert_agrees(got, expected, tolerance):
    if isinstance(expected, dict):
        assert got.keys() == expected.keys()
        got, expected = [got[key] for key in expected], list(expected.values())
    if isinstance(expected, list):
        for pair in zip(got, expected, strict=True):
            assert_agrees(*pair, tolerance)
    else:
        assert got == (pytest.approx(expected, rel=tolerance) if isinstance(expected, float) else expected)


def move(element, control, position):
    field = element.locator(f"[name={control.name}]")
    if control.kind == "slider":
        field.fill(str(position))
    elif control.kind == "choice":
        field.select_option(index=position)
    elif control.kind == "typed":
        field.fill(position)
        field.press("Enter")
    else:
        field.set_checked(bool(position))


def assert_shows(element, positions, source):
    """The explorer comes to show what CPython computes, and got it from the source named."""
    expect(element).to_have_attribute("data-state", "ready")
    expect(element).to_have_attribute("data-source", source)
    shown = element.evaluate(SHOWN)
    view = EXPLORERS[shown["name"]].at(positions)
    tolerance = 1e-9 if source == "python" else 10 ** (1 - DIGITS)
    assert_agrees(shown["view"], json.loads(json.dumps(view.to_dict())), tolerance)
    assert shown["readout"] == list(view.readout.values())
    assert shown["problem"] == view.problem
    return view


def defaults(explorer):
    return [control.position(control.default) for control in explorer.controls]


def exercise(element):
    """Check that every first move is stored. Then forget them, and have Python take each control to both ends."""
    explorer = EXPLORERS[element.get_attribute("name")]
    stored = [",".join(map(str, at)) for at in stored_positions(explorer)]
    element.page.wait_for_function(
        "([node, all]) => all.every((at) => node.views.has(at))", arg=[element.element_handle(), stored]
    )
    positions = defaults(explorer)
    if explorer.controls[0].kind != "typed":  # A box has only its default stored.
        positions[0] -= 1 if positions[0] else -1
        move(element, explorer.controls[0], positions[0])
    assert_shows(element, positions, "stored")
    element.evaluate("node => { node.views.clear(); node.update(); }")
    pictures = set()
    for index, control in enumerate(explorer.controls):
        stops = (0, len(control.values) - 1, len(control.values) // 2)
        for positions[index] in TYPED if control.kind == "typed" else stops:
            move(element, control, positions[index])
            view = assert_shows(element, positions, "python")
            pictures.add(element.locator("svg").inner_html())
    assert len(pictures) > len(explorer.controls) and not any("NaN" in picture for picture in pictures)
    label = "".join(view.chart.to_dict()["x"]["label"].split())
    assert label in "".join(element.locator("svg").text_content().split())


def hold_python(page):
    """Keeps Python from starting. The function that it returns lets it start."""
    held = []
    page.route(PACKAGE, lambda route: held.append(route))

    def release():
        while not held:
            page.wait_for_timeout(100)
        held[0].continue_()

    return release


@pytest.mark.parametrize("name", PAGES)
def test_a_page_loads_cleanly_and_its_explorers_agree_with_cpython(page, site, name):
    problems = []
    page.on("pageerror", lambda error: problems.append(error.message))
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("response", lambda response: response.ok or problems.append(response.url))
    page.goto(f"{site}{name}.html")
    for element in page.locator("maia-explorer").all():
        exercise(element)
    expect(page.locator(".math:not(:has(mjx-container)), mjx-merror, article img:not([alt])")).to_have_count(0)
    page.set_viewport_size({"width": 390, "height": 800})
    page.wait_for_function("document.documentElement.scrollWidth <= 390")
    assert not problems


def test_every_explorer_is_on_some_page(site_folder):
    html = "".join(path.read_text(encoding="utf-8") for path in site_folder.glob("chapters/*.html"))
    assert all(f'<maia-explorer name="{name}">' in html for name in EXPLORERS)


def test_a_newcomer_gets_a_first_answer_without_python_and_sees_when_the_next_is_awaited(page, site):
    release = hold_python(page)
    page.goto(site)
    element = page.locator("maia-explorer")
    explorer = EXPLORERS["decode-time"]
    positions = defaults(explorer)
    expect(element.locator("svg")).to_be_in_viewport(ratio=1)
    first = assert_shows(element, positions, "stored")

    # A click at the end of the track.
    context = element.locator("[name=context]")
    context.click(position={"x": context.bounding_box()["width"] - 2, "y": 12})
    positions[1] = len(explorer.controls[1].values) - 1
    assert assert_shows(element, positions, "stored").readout != first.readout
    expect(element.get_by_text("It would fit with")).to_be_in_viewport()

    element.locator("[name=batch]").press("Home")
    positions[0] = 0
    expect(element.get_by_role("status")).to_contain_text("Starting Python")
    for part in (".maia-chart", ".maia-readout", ".maia-problem"):
        expect(element.locator(part)).to_have_css("opacity", "0.3")
    release()
    assert_shows(element, positions, "python")
    expect(element.get_by_role("status")).to_contain_text("Live")
    expect(element.locator(".maia-readout")).to_have_css("opacity", "1")

    # What has been computed once is not asked for again.
    page.evaluate("() => { maia.python.ask = () => new Promise(() => {}); }")
    element.locator("[name=batch]").press("ArrowRight")
    expect(element.get_by_role("status")).to_contain_text("Computing")
    element.locator("[name=batch]").press("ArrowLeft")
    assert_shows(element, positions, "python")


def test_old_numbers_fade_for_a_slow_answer_but_not_for_a_quick_one(page, site, clock):
    hold_python(page)
    page.goto(site)
    element = page.locator("maia-explorer")
    element.evaluate("""node => {
        maia.python.stop("Replaced");
        const later = () => new Promise((resolve) => setTimeout(resolve, delay, node.view));
        maia.python.ask = async (module, request) => request && later();
    }""")
    element.locator("[name=context]").press("Home")
    expect(element).to_have_attribute("data-state", "ready")
    clock.pause_at(page.evaluate("Date.now() / 1000 + 60"))
    for delay, fades in ((100, False), (500, True)):
        page.evaluate("delay => { window.delay = delay; }", delay)
        element.locator("[name=batch]").press("ArrowRight")
        clock.run_for(delay - 1)
        assert element.get_attribute("data-state") == "busy"
        assert (element.get_attribute("data-stale") is not None) == fades
        assert ("Computing" in element.get_by_role("status").text_content()) == fades
        clock.run_for(1000)
        assert element.get_attribute("data-state") == "ready" and element.get_attribute("data-stale") is None


def test_the_explorer_that_was_moved_is_answered_before_one_that_a_link_set(page, site):
    release = hold_python(page)
    page.goto(site + chapter_page("Four bits and below") + "?real-block.block=3&real-block.kind=weights")
    page.evaluate("""() => {
        const ask = maia.python.ask.bind(maia.python);
        window.asked = [];
        maia.python.ask = (module, request) => (asked.push(request.name), ask(module, request));
    }""")
    moved = page.locator("maia-explorer[name=quality-against-speed]")
    for name in ("batch", "context"):
        moved.locator(f"[name={name}]").press("Home")
    release()
    assert_shows(page.locator("maia-explorer[name=real-block]"), [2, 0, 0], "python")
    assert page.evaluate("asked") == ["quality-against-speed", "real-block"]


def test_no_control_and_no_chart_moves_as_the_values_change(page, site):
    hold_python(page)
    page.goto(site + chapter_page("Precision formats"))
    element = page.locator("maia-explorer[name=block-scale]")
    places = """node => {
        const box = (part) => part.getBoundingClientRect();
        const place = ({ x, y, width }) => [x - box(node).x, y - box(node).y, width];
        const seen = new Set();
        for (const slider of node.querySelectorAll("[type=range]")) {
            const start = slider.value;
            for (const value of [slider.min, slider.max, start]) {
                slider.value = value;
                slider.dispatchEvent(new Event("input", { bubbles: true }));
                seen.add(String([...node.querySelectorAll("input, select, .maia-chart")].map(box).map(place)));
            }
        }
        return seen.size;
    }"""
    # A label is on the point of wrapping at some of these widths.
    for width in range(200, 720, 12):
        element.evaluate("(node, width) => { node.style.width = `${width}px`; }", width)
        assert element.evaluate(places) == 1, width


def test_a_failure_to_start_is_shown_and_can_be_retried(page, site):
    page.route(PACKAGE, lambda route: route.fulfill(status=404))
    page.route("**/views-*/*", lambda route: route.fulfill(status=404))
    page.goto(site)
    element = page.locator("maia-explorer")
    expect(element.get_by_role("status")).to_contain_text("Python could not start")
    expect(element.locator("svg")).to_be_visible()
    element.locator("[name=batch]").press("Home")
    expect(element.get_by_role("status")).to_contain_text("(404). The faded results are for another setting")
    page.unroute(PACKAGE)
    element.get_by_role("button", name="Try again").click()
    assert_shows(element, [0, *defaults(EXPLORERS["decode-time"])[1:]], "python")


def test_a_page_opened_as_a_file_says_why_it_is_not_live(page, site_folder):
    page.goto((site_folder.resolve() / "chapters/index.html").as_uri())
    expect(page.locator("maia-explorer").get_by_role("status")).to_contain_text("opened as a file")
    expect(page.get_by_role("slider").first).to_be_disabled()


def test_settings_made_from_the_keyboard_can_be_shared_as_a_link(page, site):
    page.goto(site + chapter_page("Design your own"))
    element = page.locator("maia-explorer[name=design]")
    element.locator("[name=kind]").press("ArrowUp")
    element.locator("[name=tiles]").press("ArrowRight")
    element.locator("[name=fp4]").press("Space")
    page.goto(element.get_by_role("link").evaluate("link => link.href"))
    view = EXPLORERS["design"].view(kind="agents", tiles=13, fp4=False)
    expect(element.locator(".maia-readout b")).to_have_text(list(view.readout.values()))
    expect(element.locator("[name=kind]")).to_be_in_viewport()


def test_a_link_with_an_unknown_setting_says_so(page, site):
    page.goto(site + "chapters/index.html?decode-time.batch=many")
    expect(page.locator("maia-explorer")).to_contain_text("unknown value for: Requests at once")


def test_a_typed_number_waits_for_enter_and_for_python(page, site):
    release = hold_python(page)
    page.goto(site + chapter_page("Precision formats"))
    element = page.locator("maia-explorer[name=number-in-each-format]")
    box = element.get_by_role("textbox", name="Number", exact=True)
    expect(box).to_have_value("0.3")
    box.fill("0")
    assert_shows(element, [0], "stored")
    box.press("Enter")
    expect(element.get_by_role("status")).to_contain_text("Starting Python")
    box.fill("0.3")
    box.press("Tab")
    assert_shows(element, [0], "stored")
    box.fill("1/3")
    box.press("Enter")
    release()
    assert_shows(element, ["1/3"], "python")


@pytest.mark.parametrize("text", ["1e+3 − 1,024", "<i>1</i> & #2", ""])
def test_typed_text_stays_as_it_is_and_can_be_shared_as_a_link(page, site, text):
    page.goto(site + chapter_page("Precision formats"))
    element = page.locator("maia-explorer[name=number-in-each-format]")
    box = element.get_by_role("textbox")
    box.fill(text)
    box.press("Enter")
    assert_shows(element, [text], "python")
    page.goto(element.get_by_role("link").evaluate("link => link.href"))
    view = assert_shows(element, [text], "python")
    expect(box).to_have_value(text)
    expect(box).to_have_accessible_description(f"Type a number, then press Enter. {view.problem}".strip())
    expect(element.locator("i")).to_have_count(0)
