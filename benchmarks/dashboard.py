"""How long a large, finished run takes to open in Chromium, and the longest that the page is frozen meanwhile."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from support.browser import PRICES, Dashboard, chromium
from support.provider import Provider
from support.site import Site, task

STAGES = 10
TRIES = 5
# Times are the page's own, from the start of navigation to the frame after the graph and the timeline's bars exist.
WATCH = """
window.frozen = 0;
new PerformanceObserver((list) => {
  window.frozen = Math.max(window.frozen, ...list.getEntries().map((entry) => entry.duration));
}).observe({ type: "longtask", buffered: true });
window.opened = new Promise((resolve) => {
  const drawn = () => document.querySelector(".bands, .graph") && document.querySelector(".lane rect");
  const look = () => requestAnimationFrame(drawn() ? () => resolve(performance.now()) : look);
  look();
});
"""


def plan(size):
    width = size // STAGES
    return [
        task("work") | {"name": f"part-{n}", "depends_on": [f"part-{n - width}"] if n >= width else []}
        for n in range(size)
    ]


def finished_run(dashboard, size):
    run = dashboard.start("", plan=plan(size))
    while (status := dashboard.api("/runs?brief=true&limit=1")[0]["status"]) in ("queued", "running"):
        time.sleep(2)
    assert status == "complete", status
    return run


def open_once(dashboard, run):
    """Milliseconds to open, and of the longest freeze. Nothing is cached."""
    page = dashboard.context.new_page()
    dashboard.context.new_cdp_session(page).send("Network.clearBrowserCache")
    page.goto(f"{dashboard.url}/#/runs/{run}")
    opened = page.evaluate("window.opened")
    page.wait_for_load_state("networkidle")
    frozen = page.evaluate("window.frozen")
    page.close()
    return opened, frozen


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[1000, 10_000], help="tasks in each run")
    sizes = parser.parse_args().sizes
    with tempfile.TemporaryDirectory() as folder, Provider() as provider, Site(Path(folder), provider) as site:
        provider.on("[work]", "This part is done, and nothing in it needs a second look.")
        site.configure(PRICES)
        site.env |= {"RELEVO_CONCURRENCY": "16", "RELEVO_MAX_COST": "1000"}
        with chromium() as browser:
            dashboard = Dashboard(site, browser)
            dashboard.open().close()
            dashboard.context.add_init_script(WATCH)
            for size in sizes:
                run = finished_run(dashboard, size)
                opened, frozen = zip(*(open_once(dashboard, run) for _ in range(TRIES)), strict=True)
                print(
                    f"{size:,} tasks: opens in {statistics.median(opened):,.0f} ms (median of {TRIES},"
                    f" slowest {max(opened):,.0f} ms); longest freeze {max(frozen):,.0f} ms",
                    flush=True,
                )
            assert not dashboard.errors, dashboard.errors


if __name__ == "__main__":
    main()
