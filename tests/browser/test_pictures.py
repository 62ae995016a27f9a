import pytest
from playwright.sync_api import expect

from maialab.views import diagrams
from tests import contents, toys

pytestmark = [pytest.mark.browser, pytest.mark.usefixtures("without_explorers")]

CHAPTERS = [f"chapters/{path.stem}.html" for path in sorted(toys.ROOT.glob("chapters/[0-9]*.ipynb"))]
WIDTHS = {"desktop": 1280, "phone": 390}
at_both_widths = pytest.mark.parametrize("width", WIDTHS.values(), ids=WIDTHS)

# For each label in the page's figures: its text, its size on the screen, and how far it sticks out of its figure.
LABELS = """() => [...document.querySelectorAll(".maia-figure svg text")].filter((text) => text.getClientRects().length && text.textContent.trim()).map((text) => {
    const [box, frame] = [text, text.ownerSVGElement].map((node) => node.getBoundingClientRect());
    const { a, b } = text.getScreenCTM();
    const size = parseFloat(getComputedStyle(text).fontSize) * Math.hypot(a, b);
    return [text.textContent, size, Math.max(frame.left - box.left, box.right - frame.right)];
})"""  # noqa: E501
# The darkest and lightest of the channels of an element's fill, from 0 to 255.
FILL = """(node) => {
    const pen = new OffscreenCanvas(1, 1).getContext("2d");
    pen.fillStyle = getComputedStyle(node).fill;
    pen.fillRect(0, 0, 1, 1);
    const channels = pen.getImageData(0, 0, 1, 1).data.slice(0, 3);
    return [Math.min(...channels), Math.max(...channels)];
}"""


def open_at(page, address, width):
    page.set_viewport_size({"width": width, "height": 900})
    page.goto(address)


@pytest.mark.parametrize("chapter", CHAPTERS)
def test_figures_are_vector_images_that_are_legible_on_a_phone_and_code_fits_a_desktop(page, site, chapter):
    open_at(page, site + chapter, WIDTHS["phone"])
    expect(page.locator(".maia-figure img, .maia-figure:not(:has([role=img], table, .output pre))")).to_have_count(0)
    labels = page.evaluate(LABELS)
    assert len(labels) > 50
    assert [text for text, size, _ in labels if size < 10] == []
    assert [text for text, _, beyond in labels if beyond > 4] == []

    page.set_viewport_size({"width": WIDTHS["desktop"], "height": 900})
    code = page.locator(".cell_input pre").filter(visible=True)
    expect(code.first).to_have_css("white-space", "pre")
    assert code.evaluate_all("all => all.filter(n => n.scrollWidth > n.clientWidth).map(n => n.textContent)") == []


def test_figures_follow_the_theme(page, site):
    page.goto(site + CHAPTERS[0])
    diagram = page.locator(".maia-diagram svg").first
    labels = (diagram.locator("text").first, page.locator("maia-chart text").first)
    pale_box = diagram.locator("path").nth(1)
    assert all(label.evaluate(FILL)[1] < 80 for label in labels) and pale_box.evaluate(FILL)[0] > 180
    page.evaluate("document.documentElement.dataset.theme = 'dark'")
    assert all(label.evaluate(FILL)[0] > 180 for label in labels) and pale_box.evaluate(FILL)[1] < 100


def test_on_a_phone_a_wide_diagram_scrolls_or_is_shown_whole(page, site):
    open_at(page, site + contents.chapter_page("The fabric"), WIDTHS["phone"])
    diagram = page.locator(".maia-diagram:has(.maia-whole)").first
    assert diagram.locator("svg").bounding_box()["width"] > WIDTHS["phone"]
    assert page.evaluate("document.documentElement.scrollWidth") <= WIDTHS["phone"]
    diagram.get_by_label("show it whole").check()
    assert diagram.locator("svg").bounding_box()["width"] < WIDTHS["phone"]


@at_both_widths
def test_a_picture_is_stepped_by_buttons_and_keys_and_played(page, site, clock, width):
    said = [text for _, text in diagrams.streaming().frames]
    open_at(page, site + CHAPTERS[0], width)
    picture = page.locator("maia-steps").first
    height = picture.bounding_box()["height"]

    def expect_frame(index):
        expect(picture.locator("li").filter(visible=True)).to_have_text([said[index]])
        expect(picture.locator("svg").nth(index)).to_be_visible()
        expect(picture.locator("svg").filter(visible=True)).to_have_count(1)
        assert picture.bounding_box()["height"] == height

    expect_frame(0)
    picture.get_by_role("button", name="Next").click()
    expect_frame(1)
    for key, index in (("ArrowRight", 2), ("End", len(said) - 1), ("ArrowRight", len(said) - 1), ("Home", 0)):
        page.keyboard.press(key)
        expect_frame(index)
    assert page.url == site + CHAPTERS[0], "an arrow key turned the page"
    picture.get_by_role("slider").press("ArrowRight")
    expect_frame(1)

    picture.press("Space")
    expect(picture.get_by_role("button", name="Pause")).to_be_visible()
    clock.run_for(60_000)
    expect_frame(len(said) - 1)
    expect(picture.get_by_role("button", name="Play")).to_be_visible()
