"""The dashboard in real Chromium, in front of a real `relevo serve`."""

import shutil
from contextlib import contextmanager

import httpx2
from playwright.sync_api import expect, sync_playwright
from support.server import SIGNED, TOKEN, spawn_server
from support.site import wait_until

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# The first three draw an address bar and a spare page for each window, which took more time than most tests. The rest
# are those that Playwright turns off, since this flag replaces its own.
UNUSED_FEATURES = (
    "WebUIOmniboxPopup,WebUIOmniboxAimPopup,SpareRendererForSitePerProcess,"
    "AvoidUnnecessaryBeforeUnloadCheckSync,DestroyProfileOnBrowserClose,HttpsUpgrades,HttpsFirstBalancedModeAutoEnable,"
    "LensOverlay,MediaRouter,PaintHolding,SuppressFullscreenFromUnfocusedView,ThirdPartyStoragePartitioning,"
    "AvoidCorsURLLoaderRestartOnRedirect,OptimizationHints,NetworkTimeServiceQuerying,AimEnabled,PreconnectToSearch"
)
FLAGS += ["--disable-software-rasterizer", f"--disable-features={UNUSED_FEATURES}"]
PRICES = '[models."openai/scripted"]\ninput_price = 3.0\noutput_price = 15.0'
PATIENCE_MS = 30_000


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "the dashboard's tests need chromium on PATH"
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


class Dashboard:
    """A server, and a browser profile that notes each console error and each request that its pages make."""

    def __init__(self, site, browser, *flags, **profile):
        site.env["RELEVO_TOKEN"] = TOKEN
        self.site, self.errors, self.requested = site, [], []
        self.provoked = ()  # words of the browser's own notes on the requests that a test makes fail
        self.server, link = spawn_server(site, *flags)
        self.url = link.rstrip("/")
        # It is polled, and to load certificates for each request would keep a core busy.
        self._client = httpx2.Client(headers=SIGNED | {"Connection": "close"}, trust_env=False, timeout=60)
        self.context = browser.new_context(**profile)
        self.context.set_default_timeout(PATIENCE_MS)
        self.context.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        self.context.on("weberror", lambda error: self.errors.append(str(error.error)))
        self.context.on("request", lambda request: self.requested.append(request.url))

    def open(self, address="", *, sign_in=True):
        page = self.context.new_page()
        page.goto(f"{self.url}/{f'?token={TOKEN}' if sign_in else ''}{address}")
        return page

    def kill_server(self):
        self.server.kill()
        self.server.wait()

    def start_server(self):
        self.server, _ = spawn_server(self.site, "--port", self.url.rpartition(":")[2])

    def api(self, path, body=None):
        method = "GET" if body is None else "POST"
        response = self._client.request(method, self.url + path, json=body)
        assert response.is_success, response.text
        return response.json()

    def start(self, task="[root] Do the job.", *, until=None, **options):
        run = self.api("/sessions", {"task": task, **options})["run_id"]
        if until:
            wait_until(lambda: self.api(f"/runs/{run}")["status"] == until, pause=0.1)
        return run


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def lane(page, name):
    return region(page, "Timeline").get_by_role("listitem").filter(has=page.get_by_role("link", name=name, exact=True))


def press(within, name):
    """Go to the button from elsewhere, as a person does who has seen it."""
    button = within.get_by_role("button", name=name, exact=True)
    expect(button).to_be_enabled()
    button.page.mouse.move(0, 0)
    button.click()


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()


def status(page):
    return page.get_by_label("Run status")


def held(gate, reply):
    return lambda request: gate.wait(60) and reply
