"""How long a reader waits for an explorer, on one built site or on two in alternating rounds.

python -m benchmarks.site_speed _build/html [OTHER/html] [--page chapters/index.html] [--rounds 5]

Each round is a new browser, so nothing is cached. As soon as the page's first explorer has controls, its first is moved
to its far end. When that has been drawn, its second is moved too, and only Python can answer that.
"""

import argparse
import statistics
import threading
from pathlib import Path

from playwright.sync_api import Playwright, sync_playwright

from tools import tasks
from tools.printing.pdf import find_browser

MEASURES = ("controls appear", "first move drawn", "  after the move", "Python's first answer")

# It runs in the page, so that the times are the browser's own, from the start of the navigation.
_READER = """
window.waits = (async () => {
  const until = (done) => new Promise(function poll(resolve) { done() ? resolve() : setTimeout(poll, 5, resolve); });
  await until(() => document.querySelector("maia-explorer input, maia-explorer select"));
  const explorer = document.querySelector("maia-explorer");
  const move = async (input) => {
    const before = explorer.view;
    if (input.type === "checkbox") input.checked = !input.checked;
    else if (input.type === "range") input.value = input.value === input.min ? input.max : input.min;
    else input.selectedIndex = input.selectedIndex ? 0 : 1;
    input.dispatchEvent(new Event("input", { bubbles: true }));
    await until(() => explorer.view !== before && explorer.dataset.state === "ready");
    await new Promise(requestAnimationFrame);
    return performance.now();
  };
  const [first, second] = explorer.querySelectorAll("input, select");
  const appeared = performance.now();
  const drawn = await move(first);
  return [appeared, drawn, drawn - appeared, await move(second)];
})();
"""


def waits(playwright: Playwright, site: Path, page_name: str) -> list[float]:
    """The seconds of each of `MEASURES`, on one visit."""
    program = find_browser()
    with tasks.serve(site, 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with playwright.chromium.launch(executable_path=program, args=["--disable-background-networking"]) as browser:
            page = browser.new_page()
            page.add_init_script(_READER)
            page.goto(f"http://127.0.0.1:{server.server_port}/{page_name}", wait_until="commit")
            page.wait_for_function("window.waits.then((times) => (window.times = times))", timeout=120_000)
            times = page.evaluate("window.times")
        server.shutdown()
    return [time / 1e3 for time in times]


def main() -> None:
    """Print each measure's median and range for each site, and the second site's median over the first's."""
    parser = argparse.ArgumentParser(description="How long a reader waits for an explorer.")
    parser.add_argument("sites", nargs="+", type=Path, help="one or two folders of built HTML")
    parser.add_argument("--page", default="chapters/index.html", help="a page with an explorer")
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    if len(given.sites) > 2 or given.rounds < 1:
        parser.error("give one or two sites, and at least one round")
    for path in (site / given.page for site in given.sites):
        if not path.is_file() or "<maia-explorer" not in path.read_text(encoding="utf-8"):
            parser.error(f"{path} is not a page with a live explorer")
    with sync_playwright() as playwright:
        rounds = [[waits(playwright, site, given.page) for site in given.sites] for _ in range(given.rounds)]
    print(f"{given.page}, in seconds, on: {', '.join(map(str, given.sites))}")
    for index, measure in enumerate(MEASURES):
        columns = [[visit[index] for visit in visits] for visits in zip(*rounds, strict=True)]
        medians = [statistics.median(times) for times in columns]
        cells = (f"{statistics.median(times):8.2f} ({min(times):.2f} to {max(times):.2f})" for times in columns)
        print(f"{measure:24}{''.join(cells)}" + (f"{medians[1] / medians[0]:8.2f}×" if medians[1:] else ""))


if __name__ == "__main__":
    main()
