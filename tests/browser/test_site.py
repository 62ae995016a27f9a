import json
import re

import pytest
from playwright.sync_api import expect

from maialab.course.explorers import EXPLORERS
from tests import toys
from tests.book.test_appendices import PUBLIC

pytestmark = pytest.mark.browser

PAGES = re.findall(r"(?:root|file): (\S+)", (toys.ROOT / "_toc.yml").read_text(encoding="utf-8"))
CHAPTER = "chapters/01-what-a-token-costs.html"


def assert_agrees(got, expected):
    if isinstance(expected, dict):
        assert got.keys() == expected.keys()
        got, expected = [got[key] for key in expected], list(expected.values())
    if isinstance(expected, list):
        for pair in zip(got, expected, strict=True):
            assert_agrees(*pair)
    else:
        assert got == (pytest.approx(expected, rel=1e-9) if isinstance(expected, float) else expected)


def move(element, control, position):
    field = element.locator(f"[name={control.name}]")
    if control.kind == "slider":
        field.fill(str(position))
    elif control.kind == "choice":
        field.select_option(index=position)
    else:
        field.set_checked(bool(position))


def exercise(element):
    """Take each control to both ends, comparing what the browser computed and shows with CPython."""
    explorer = EXPLORERS[element.get_attribute("name")]
    positions, pictures = [control.position(control.default) for control in explorer.controls], set()
    for index, control in enumerate(explorer.controls):
        for positions[index] in (0, len(control.values) - 1, len(control.values) // 2):
            move(element, control, positions[index])
            expect(element).to_have_attribute("data-state", "ready")
            view = explorer.at(positions)
            assert_agrees(element.evaluate("node => node.view"), json.loads(json.dumps(view.to_dict())))
            assert element.locator(".maia-readout b").all_text_contents() == list(view.readout.values())
            pictures.add(element.locator("svg").inner_html())
    assert len(pictures) > len(explorer.controls) and not any("NaN" in picture for picture in pictures)
    expect(element.locator("svg")).to_contain_text(view.chart.to_dict()["x"]["label"])


def test_the_book_builds_without_warnings(built):
    assert [name for name in PAGES if not (built / f"{name}.html").is_file()] == []


def test_the_reference_has_every_public_function_and_class(built):
    html = (built / "chapters/api.html").read_text(encoding="utf-8")
    assert [name for name, item in PUBLIC.items() if callable(item) and f'id="{name}"' not in html] == []
    assert ">Type<" not in html, "napoleon took the start of a sentence for a type"


@pytest.mark.parametrize("name", PAGES)
def test_a_page_loads_cleanly_and_its_explorers_agree_with_cpython(page, site, name):
    problems = []
    page.on("pageerror", lambda error: problems.append(error.message))
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.context.on("response", lambda response: response.ok or problems.append(response.url))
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


def test_a_newcomer_moves_a_slider_on_the_first_screen_before_python_has_started(page, site):
    held = []
    page.context.route("**/maialab-*.zip", lambda route: held.append(route))
    page.goto(site)
    element = page.locator("maia-explorer")
    expect(element).to_have_attribute("data-state", "loading")
    expect(element.locator("svg")).to_be_in_viewport(ratio=1)
    time = element.locator(".maia-readout b").first
    before, after = (next(iter(EXPLORERS["decode-time"].view(batch=n).readout.values())) for n in (32, 48))
    expect(time).to_have_text(before)
    element.get_by_role("slider").first.press("ArrowRight")
    while not held:
        page.wait_for_timeout(100)
    held[0].continue_()
    expect(time).to_have_text(after)
    assert before != after


def test_a_failure_to_start_is_shown_and_can_be_retried(page, site):
    page.context.route("**/maialab-*.zip", lambda route: route.fulfill(status=404), times=1)
    page.goto(site)
    element = page.locator("maia-explorer")
    expect(element.get_by_role("status")).to_contain_text("Python could not start")
    expect(element.locator("svg")).to_be_visible()
    element.get_by_role("button", name="Try again").click()
    expect(element).to_have_attribute("data-state", "ready")


def test_a_page_opened_as_a_file_says_why_it_is_not_live(page, site_folder):
    page.goto((site_folder.resolve() / "chapters/index.html").as_uri())
    expect(page.locator("maia-explorer").get_by_role("status")).to_contain_text("opened as a file")
    expect(page.get_by_role("slider").first).to_be_disabled()


def test_solutions_are_folded_and_assumptions_look_different(page, site):
    page.goto(site + CHAPTER)
    solution = page.locator("details.solution").first
    expect(solution.get_by_text("Right.")).to_be_hidden()
    expect(page.get_by_text("Exercise 1.2.")).to_be_visible()
    solution.locator("summary").click()
    expect(solution.get_by_text("Right.")).to_be_visible()
    expect(page.locator("[data-value].assumed").first).to_have_css("text-decoration-style", "dotted")
    expect(page.locator("[data-value]:not(.assumed)").first).to_have_css("text-decoration-line", "none")


def test_settings_made_from_the_keyboard_can_be_shared_as_a_link(page, site):
    page.goto(site + "chapters/15-design-your-own.html")
    element = page.locator("maia-explorer[name=design]")
    element.locator("[name=kind]").press("ArrowUp")
    element.locator("[name=tiles]").press("ArrowRight")
    element.locator("[name=fp4]").press("Space")
    page.goto(element.get_by_role("link").evaluate("link => link.href"))
    view = EXPLORERS["design"].view(kind="summarisation", tiles=13, fp4=False)
    expect(element.locator(".maia-readout b")).to_have_text(list(view.readout.values()))
    expect(element.locator("[name=kind]")).to_be_in_viewport()


def test_on_a_phone_no_page_is_wider_than_the_screen_and_a_figure_can_be_enlarged(page, site):
    page.set_viewport_size({"width": 390, "height": 800})
    for name in ("teaching", "glossary", "api", "hardware", "01-what-a-token-costs"):
        page.goto(f"{site}chapters/{name}.html")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
    figure = page.locator(".maia-figure").first
    assert figure.locator("img").bounding_box()["width"] < 390
    figure.get_by_label("Enlarge").check()
    assert figure.locator("img").bounding_box()["width"] == 720
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_an_exercise_shows_the_data_that_it_refers_to(page, site):
    page.goto(site + "chapters/07-chiplets-and-numa.html")
    exercises = " ".join(page.locator(".maia-exercise .cell_output").all_inner_texts())
    assert "MB, read by cluster" in exercises and "run this cell again" not in exercises


def test_a_link_with_an_unknown_setting_says_so(page, site):
    page.goto(site + "chapters/index.html?decode-time.batch=many")
    expect(page.locator("maia-explorer")).to_contain_text("unknown value for: Requests at once")


def test_a_chapter_offers_the_notebook_that_it_was_made_from(page, site):
    page.goto(site + CHAPTER)
    link = page.locator("a.btn-download-source-button").evaluate("link => link.href")
    assert page.request.get(link).json() == json.loads((toys.ROOT / CHAPTER).with_suffix(".ipynb").read_bytes())
