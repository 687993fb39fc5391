import shutil
from pathlib import Path

import pytest

from tests.runtime.review_page.crowd import record_crowd
from tests.runtime.reviewers import reviewing

# Without these, Chromium spends most of its time emulating a GPU, and starting a spare process for each tab.
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-software-rasterizer", "--renderer-process-limit=1"]
_FIREFOX = shutil.which("firefox") or shutil.which("firefox-esr")


@pytest.fixture(scope="module", params=["chromium", "firefox"] if _FIREFOX else ["chromium"])
def each_browser(request):
    """Chromium, and the system's own Firefox where there is one."""
    from playwright.sync_api import Error, sync_playwright

    with sync_playwright() as playwright:
        if request.param == "chromium":
            if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
                pytest.skip("Chromium is not on the PATH")
            yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)
            return
        try:
            firefox = playwright.firefox.launch(channel="moz-firefox", executable_path=_FIREFOX)
            firefox.new_context().close()
        except Error as error:
            pytest.skip(f"This Playwright cannot drive this Firefox: {error.message.splitlines()[0]}")
        yield firefox


@pytest.fixture
def open_tab(each_browser):
    """Open a tab in a browser profile of its own. A page that fails, runs a name or asks elsewhere fails its test."""
    from tests.runtime.review_page.tab import Tab

    troubles, contexts = [], []

    def opened(server, person="Anna", path="?show=all&order=time", *, is_phone=False, beside=None):
        """`person` is the name that the profile remembers. With `beside`, it is another tab of that one's profile."""
        if beside is None:
            size = {"width": 320, "height": 568} if is_phone else {"width": 1280, "height": 800}
            contexts.append(each_browser.new_context(viewport=size, has_touch=is_phone))
            contexts[-1].clock.install()
            if person:
                contexts[-1].add_init_script(f"if (location.host) localStorage['pstn-person'] ??= '{person}'")
        page = (beside.page.context if beside else contexts[-1]).new_page()
        page.set_default_timeout(20_000)
        for event in ("pageerror", "dialog"):
            page.on(event, lambda what: troubles.append(what))
        own = (f"http://{server.address.netloc}/", "data:")
        page.on("request", lambda asked: asked.url.startswith(own) or troubles.append(asked.url))
        tab = Tab(page, is_phone=is_phone)
        tab.open(server, path)
        return tab

    yield opened
    for context in contexts:
        context.close()
    assert troubles == []


@pytest.fixture(scope="session")
def crowd(equivariant_bundle, tmp_path_factory):
    return record_crowd(equivariant_bundle, tmp_path_factory.mktemp("crowd"))


@pytest.fixture
def db(crowd, tmp_path):
    return Path(shutil.copy(crowd, tmp_path / "own.sqlite"))


@pytest.fixture
def server(db):
    with reviewing(db) as running:
        yield running
