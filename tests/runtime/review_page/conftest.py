import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.runtime.review_page.crowd import record_crowd
from tests.runtime.reviewers import reviewing

_FIREFOX = shutil.which("firefox") or shutil.which("firefox-esr")


@pytest.fixture(scope="module", params=["chromium", "firefox"] if _FIREFOX else ["chromium"])
def each_browser(request):
    """Chromium, and the system's own Firefox where there is one."""
    from playwright.sync_api import Error, sync_playwright

    with sync_playwright() as playwright:
        if request.param == "chromium":
            if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
                pytest.skip("Chromium is not on the PATH")
            yield playwright.chromium.launch(executable_path=chromium)
            return
        try:
            firefox = playwright.firefox.launch(channel="moz-firefox", executable_path=_FIREFOX)
            firefox.new_context().close()
        except Error as error:
            pytest.skip(f"This Playwright cannot drive this Firefox: {error.message.splitlines()[0]}")
        yield firefox


def _new_page(browser, person, is_phone):
    """Make a page in a browser profile of its own, which remembers `person`."""
    size = {"width": 320, "height": 568} if is_phone else {"width": 1280, "height": 800}
    context = browser.new_context(viewport=size, has_touch=is_phone)
    context.clock.install()
    if person:
        context.add_init_script(f"if (location.host) localStorage['pstn-person'] ??= '{person}'")
    return context.new_page()


@pytest.fixture(scope="module")
def spare_pages(each_browser):
    """Anna's page at a desk, while no test has it. A new page costs the browser more than most tests do."""
    return []


@pytest.fixture
def open_tab(each_browser, spare_pages):
    """Open tabs. A page that fails, runs a name or asks elsewhere fails its test."""
    from tests.runtime.review_page.tab import Tab

    troubles = []
    with ExitStack() as cleanup:

        def listen(page, event, listener):
            page.on(event, listener)
            cleanup.callback(page.remove_listener, event, listener)

        def release(tab, is_reusable):
            if is_reusable and not spare_pages and not tab.has_stopped_clock:
                tab.page.evaluate("localStorage.clear()")
                tab.page.goto("about:blank")
                spare_pages.append(tab.page)
            else:
                tab.page.context.close()

        def opened(server, person="Anna", path="?show=all&order=time", *, is_phone=False, beside=None):
            """`person` is the name that its profile remembers. With `beside`, it is a second tab of that profile."""
            is_reusable = person == "Anna" and not is_phone
            if beside:
                page = beside.page.context.new_page()
            elif is_reusable and spare_pages:
                page = spare_pages.pop()
            else:
                page = _new_page(each_browser, person, is_phone)
            page.set_default_timeout(20_000)
            tab = Tab(page, is_phone=is_phone)
            if beside:
                cleanup.callback(page.close)
            else:
                cleanup.callback(release, tab, is_reusable)
            own = (f"http://{server.address.netloc}/", "data:")
            listen(page, "pageerror", lambda error: troubles.append(error))
            listen(page, "dialog", lambda dialog: troubles.append(dialog))
            listen(page, "request", lambda request: request.url.startswith(own) or troubles.append(request.url))
            tab.open(server, path)
            return tab

        yield opened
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
