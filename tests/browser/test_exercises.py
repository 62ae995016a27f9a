"""Answering the exercises on the site."""

import json
import re
from urllib.parse import urlsplit

import pytest
from maialab_book import exercises as on_site
from maialab_book.cells import source
from playwright.sync_api import expect

from maialab.course.solutions import all_solutions
from tests import toys
from tests.contents import chapter, chapter_page

pytestmark = [pytest.mark.browser, pytest.mark.usefixtures("compiled_pyodide")]

TITLE = "Precision formats"
CHAPTER = chapter_page(TITLE)
NUMBER = "read-a-byte"  # 0 1001 101 in E4M3 is 6.5.
FUNCTION = "scale-exponent"
DESIGN = "design-a-format"
WIDTHS = pytest.mark.parametrize("width", [1280, 390], ids=["desktop", "phone"])
ALONE = pytest.mark.usefixtures("without_explorers")


def starters(notebook):
    codes = map(source, on_site.starters(json.loads(notebook.read_bytes())["cells"]))
    return {on_site.name_of(code): code.strip() for code in codes}


STARTERS = starters(chapter(TITLE))


class Exercise:
    """One exercise on a page, as a reader works it."""

    def __init__(self, page, name):
        self.frame = page.locator(f"#exercise-{name}")
        self.element = self.frame.locator("maia-exercise")
        self.field = self.element.get_by_role("textbox")
        self.status = self.element.get_by_role("status")
        self.outputs = self.element.locator(".maia-outputs")
        self.verdict = self.element.locator(".maia-verdict")
        self.solved = self.element.get_by_text("✓ Solved")

    def press(self, name):
        self.frame.get_by_role("button", name=name).first.click()

    def answer(self, text):
        self.field.fill(text)
        self.field.press("Control+Enter")


def progress(page):
    return page.locator(".bd-docs-nav a", has_text=TITLE).locator(".maia-progress")


def key(site, name):
    return f"maialab:{urlsplit(site).path}:exercise:{name}"


def store(page, items):
    page.evaluate("items => Object.assign(localStorage, items) && null", items)


@pytest.fixture
def page(page):
    """A page on which an error in a script fails the test."""
    errors = []

    def note(error):
        errors.append(error.error.message)

    page.context.on("weberror", note)
    yield page
    page.context.remove_listener("weberror", note)
    assert not errors


@WIDTHS
def test_a_reader_answers_wrongly_and_rightly_and_finds_it_all_after_a_reload(page, site, site_folder, width):
    requests = []
    page.on("request", lambda request: requests.append(request))
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(f"{site}{CHAPTER}#exercise-{NUMBER}")
    number = Exercise(page, NUMBER)
    expect(number.field).to_be_in_viewport()
    number.field.fill("832")
    number.press("Check")
    expect(number.verdict).to_contain_text("Not yet. That leaves out the bias")
    expect(number.status).to_contain_text("leaves out the bias")
    number.answer("6,5")
    expect(number.verdict).to_contain_text("ambiguous")
    expect(number.solved).to_be_hidden()
    number.field.fill("13/2")
    number.field.press("Enter")
    expect(number.verdict).to_contain_text("Right.")
    expect(progress(page)).to_have_text(f"1/{len(STARTERS)}")

    design = Exercise(page, DESIGN)
    expect(design.field).to_have_value(STARTERS[DESIGN])
    code = f'print("<b>mine</b>")\ncheck("{DESIGN}", {{"exponent": 2, "fraction": 1, "block": 32}})'
    design.field.fill(code)
    design.press("Run")
    expect(design.verdict).to_contain_text("Not yet. It takes 4.25 bits per value")
    expect(design.outputs.locator("pre")).to_have_text("<b>mine</b>")
    expect(design.outputs.get_by_role("img").first).to_contain_text("Bits per value")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    Exercise(page, FUNCTION).field.fill("# never run")

    page.reload()
    expect(number.field).to_have_value("13/2")
    expect(number.solved).to_be_visible()
    expect(design.field).to_have_value(code)
    expect(design.solved).to_be_hidden()
    expect(Exercise(page, FUNCTION).field).to_have_value("# never run")
    page.goto(f"{site}chapters/index.html")
    if width < 600:
        page.locator(".primary-toggle:visible").first.click()
    progress(page).scroll_into_view_if_needed()
    expect(progress(page)).to_be_in_viewport()
    expect(progress(page)).to_have_text(f"1/{len(STARTERS)}")

    # Nothing leaves the browser: each request only names one of the site's files.
    sent = [request for request in requests if not request.url.startswith(("blob:", "data:"))]
    assert any("pyodide" in request.url for request in sent) and not page.context.cookies()
    for request in sent:
        address = urlsplit(request.url.removeprefix(site))
        assert (request.method, request.post_data, address.netloc) == ("GET", None, "")
        assert (site_folder / address.path).is_file() and re.fullmatch(r"((v|digest)=\w+)?", address.query)


@WIDTHS
def test_an_endless_loop_is_stopped_while_the_explorers_go_on(page, site, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(site + CHAPTER)
    function, number = Exercise(page, FUNCTION), Exercise(page, NUMBER)
    function.answer("while True:\n    print('again')")
    expect(function.status).to_have_text("Running…")
    explorer = page.locator("maia-explorer[name=element-format]")
    readout = explorer.locator(".maia-readout").text_content()
    explorer.get_by_role("slider").first.press("End")
    expect(explorer.locator(".maia-readout")).not_to_have_text(readout)
    expect(explorer).to_have_attribute("data-state", "ready")
    number.answer("6.5")
    expect(number.status).to_contain_text("Waiting for other code")
    function.press("Stop")
    expect(function.status).to_contain_text("Stopped")
    expect(function.field).to_have_value(re.compile("while True"))
    expect(function.element.get_by_role("button", name="Run")).to_be_focused()
    number.press("Check")
    expect(number.verdict).to_contain_text("Right.")


def test_python_starts_at_the_first_touch_and_a_failure_to_start_can_be_retried(page, site):
    page.goto(site + CHAPTER)
    expect(page.locator("maia-explorer").first).to_have_attribute("data-state", "ready")
    number = Exercise(page, NUMBER)
    held = []
    page.route("**/maialab-*.zip", lambda route: held.append(route))
    with page.expect_worker():
        number.field.focus()
    number.answer("6.5")
    expect(number.status).to_contain_text("Starting Python")
    while not held:
        page.wait_for_timeout(100)
    held[0].fulfill(status=404)
    expect(number.status).to_contain_text("Python could not start")
    page.unroute("**/maialab-*.zip")
    number.press("Check")
    expect(number.verdict).to_contain_text("Right.")


@ALONE
def test_code_that_ends_badly_leaves_the_page_usable(page, site):
    page.goto(site + CHAPTER)
    function = Exercise(page, FUNCTION)
    for code, said in {
        "exit()": "asked Python to exit",
        "input()": "nothing to read",
        "def f():\n    f()\nf()": "RecursionError",
        "held = [np.empty(2**30, np.uint8) for _ in range(8)]": "smaller arrays",
        "import os\nos.abort()": "Python crashed",
        "check('quantize-by-hand', 24)": "This exercise was not marked",
        "x = 1\nprint(x / 0)\nx = 2": "Line 2: ZeroDivisionError",
    }.items():
        function.answer(code)
        expect(function.status).to_contain_text(said)
    function.press("Line 2")
    assert function.field.evaluate("area => area.value.slice(area.selectionStart, area.selectionEnd)") == "print(x / 0)"
    expect(progress(page)).to_have_text(f"0/{len(STARTERS)}")


@ALONE
def test_the_editor_indents_grows_undoes_and_lets_the_keyboard_leave(page, site):
    page.goto(site + CHAPTER)
    field = Exercise(page, FUNCTION).field
    field.fill("")
    low = field.bounding_box()["height"]
    page.keyboard.type("def f(x):\nif x:\ny = 1\n")
    page.keyboard.press("Backspace")
    page.keyboard.type("return y")
    code = "def f(x):\n    if x:\n        y = 1\n    return y"
    expect(field).to_have_value(code)
    assert field.bounding_box()["height"] > low and field.evaluate("area => area.scrollHeight <= area.clientHeight")
    page.keyboard.press("Shift+Tab")
    expect(field).to_have_value(code.replace("    return", "return"))
    page.keyboard.press("ControlOrMeta+z")
    expect(field).to_have_value(code)
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.press("Tab")
    expect(field).to_have_value("    " + code.replace("\n", "\n    "))
    expect(field).to_have_accessible_description(re.compile("Esc and then Tab"))
    page.keyboard.press("Escape")
    page.keyboard.press("Tab")
    expect(page.locator(":focus")).to_have_text("Run")


def test_a_touch_screen_has_keys_to_indent_and_undo(browser, site):
    with browser.new_context(viewport={"width": 390, "height": 800}, has_touch=True, is_mobile=True) as context:
        page = context.new_page()
        page.goto(site + CHAPTER)
        function = Exercise(page, FUNCTION)
        function.field.fill("x = 1")
        for name, code in (("Indent", "    x = 1"), ("Outdent", "x = 1"), ("Undo", "    x = 1")):
            function.element.get_by_role("button", name=name).tap()
            expect(function.field).to_have_value(code)
        expect(function.field).to_have_css("font-size", "16px")


@ALONE
def test_a_number_can_be_worked_out_in_python_and_the_solution_is_kept_apart(page, site):
    page.goto(site + CHAPTER)
    number = Exercise(page, NUMBER)
    solution = number.frame.locator("details.solution")
    number.field.fill("7")
    expect(solution.locator("pre")).to_be_hidden()
    solution.locator("summary").click()
    number.press("Run the solution")
    expect(solution.locator(".maia-verdict")).to_contain_text("Right.")
    expect(number.solved).to_be_hidden()
    expect(number.outputs).to_be_empty()
    number.press("Work it out in Python")
    expect(number.field).to_have_value(STARTERS[NUMBER])
    number.field.fill(f'check("{NUMBER}", np.ldexp(1 + 5 / 8, 2))')
    number.field.press("Shift+Enter")
    expect(number.solved).to_be_visible()
    number.press("Type a number instead")
    expect(number.field).to_have_value("7")


@ALONE
def test_going_back_to_the_starter_keeps_every_version_of_the_readers_code(page, site):
    page.goto(site + CHAPTER)
    function = Exercise(page, FUNCTION)
    for code in ("first = 1", "second = 2"):
        function.field.fill(code)
        function.press("Back to the starter")
        expect(function.field).to_have_value(STARTERS[FUNCTION])
    function.field.fill("third = 3")
    page.reload()
    for code in ("second = 2", "first = 1", "third = 3"):
        function.press("Bring back my code")
        expect(function.field).to_have_value(code)


@ALONE
def test_two_tabs_keep_each_others_answers(page, site):
    other = page.context.new_page()
    for tab in (page, other):
        tab.goto(site + CHAPTER)
    Exercise(page, FUNCTION).field.fill("# one tab")
    Exercise(other, DESIGN).field.fill("# the other")
    expect(Exercise(other, FUNCTION).field).to_have_value("# one tab")
    Exercise(other, NUMBER).answer("6.5")
    expect(progress(page)).to_have_text(f"1/{len(STARTERS)}")
    Exercise(page, NUMBER).field.fill("7")
    page.reload()
    expect(Exercise(page, NUMBER).solved).to_be_visible()
    expect(Exercise(page, FUNCTION).field).to_have_value("# one tab")
    expect(Exercise(page, DESIGN).field).to_have_value("# the other")


@ALONE
def test_the_contents_count_only_this_books_present_exercises(page, site):
    solved = json.dumps({"solved": True})
    page.goto(f"{site}chapters/index.html")
    store(page, {key(site, "since-removed"): solved, key("http://127.0.0.1/another-book/", NUMBER): solved})
    page.reload()
    expect(progress(page)).to_have_text(f"0/{len(STARTERS)}")
    store(page, {key(site, name): solved for name in STARTERS})
    page.reload()
    expect(progress(page)).to_have_text(f"✓ {len(STARTERS)}/{len(STARTERS)}")
    expect(progress(page)).to_have_accessible_name(f"{len(STARTERS)} of {len(STARTERS)} exercises solved")


@ALONE
def test_blocked_storage_gives_a_note_and_answers_are_still_marked(context, site):
    # Not the fixture's page: the theme's own scripts raise errors when storage is refused.
    with context.new_page() as page:
        refuse = 'get() { throw new DOMException("Access is denied", "SecurityError"); }'
        page.add_init_script(f"Object.defineProperty(window, 'localStorage', {{ {refuse} }})")
        page.goto(site + CHAPTER)
        number = Exercise(page, NUMBER)
        expect(number.element).to_contain_text("does not let the page use its storage")
        number.answer("6.5")
        expect(number.solved).to_be_visible()
        expect(number.field).to_have_value("6.5")
        expect(progress(page)).to_have_text(f"1/{len(STARTERS)}")


@ALONE
def test_full_storage_gives_a_note_and_the_draft_is_saved_once_there_is_room(page, site):
    page.goto(site + CHAPTER)
    function = Exercise(page, FUNCTION)
    page.evaluate("""() => {
        for (let size = 2 ** 23; size >= 1; size /= 2) {
            try { localStorage.filler = (localStorage.filler ?? "") + "x".repeat(size); } catch {}
        }
    }""")
    function.field.fill("x = 1")
    expect(function.element).to_contain_text("storage is full")
    page.evaluate("localStorage.removeItem('filler')")
    page.keyboard.type("0")
    expect(function.element).not_to_contain_text("storage is full")
    page.reload()
    expect(function.field).to_have_value("x = 10")


@ALONE
def test_a_damaged_answer_gives_a_note_and_what_is_left_of_it_can_be_had(page, site):
    page.goto(f"{site}chapters/index.html")
    damaged = dict(zip(STARTERS, ["null", "[]", '{"code": 1}', '{"solved": "yes"}'], strict=False))
    damaged[FUNCTION] = '{"code": "x = '
    store(page, {key(site, name): text for name, text in damaged.items()})
    page.goto(site + CHAPTER)
    for name in damaged:
        expect(Exercise(page, name).element).to_contain_text("damaged")
    function = Exercise(page, FUNCTION)
    expect(function.field).to_have_value(STARTERS[FUNCTION])
    function.press("Bring back my code")
    expect(function.field).to_have_value(damaged[FUNCTION])


@ALONE
def test_an_exercise_shows_the_data_that_it_refers_to_before_anything_is_run(page, site):
    page.goto(site + chapter_page("Chiplets and NUMA"))
    expect(page.locator(".maia-given pre", has_text="MB, read by cluster")).to_be_visible()
    assert "run this cell again" not in page.locator("article").inner_text()


def test_a_page_opened_as_a_file_shows_the_starter_as_plain_code(page, site_folder):
    page.goto((site_folder.resolve() / CHAPTER).as_uri())
    function = Exercise(page, FUNCTION)
    expect(function.element).to_contain_text("opened as a file")
    expect(function.element.locator("pre")).to_have_text(STARTERS[FUNCTION])
    expect(function.field).to_have_count(0)


@ALONE
def test_in_the_browsers_python_every_solution_is_right_and_no_starter_is(page, site):
    every = {name: code for path in toys.ROOT.glob("chapters/*.ipynb") for name, code in starters(path).items()}
    assert every.keys() == all_solutions().keys()
    page.goto(site + CHAPTER)
    page.evaluate("window.marker = new maia.Python()")
    faults = {}
    for name, solution in all_solutions().items():
        for code, right in ((every[name], False), (solution.script, True)):
            request = {"exercise": name, "code": code}
            reply = page.evaluate("request => marker.ask('maialab.course.marking', request)", request)
            kinds = [output["kind"] for output in reply["outputs"]]
            if reply["solved"] != right or "verdict" not in kinds or "error" in kinds:
                faults[code] = [output["text"] for output in reply["outputs"]]
    assert faults == {}
