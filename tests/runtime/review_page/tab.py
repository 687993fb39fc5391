"""One tab of a browser on the review app, and what a person does in it."""

import math
import time

from playwright.sync_api import expect

expect.set_options(timeout=20_000)

_DOUBLE_TAP_SECONDS, _DOUBLE_TAP_PIXELS = 0.6, 100
_CUT_OFF = """() => {
    const top = [...document.querySelectorAll("dialog[open]")].at(-1) ?? document.body;
    const overflows = (part) => part.scrollWidth > part.clientWidth + 1 && part.clientWidth > 0;
    const isOutside = (box) => box.left < -0.5 || box.right > innerWidth + 0.5;
    const parts = [top, ...top.querySelectorAll("*")].filter((part) => part.checkVisibility());
    // What is zoomed or panned overflows on purpose, and so does what a person types.
    const mayOverflow = ".stage figure, .stage img, .sheet, .box, input, select, option";
    const faulty = parts.filter((part) => !part.matches(mayOverflow))
        .filter((part) => overflows(part) || isOutside(part.getBoundingClientRect()));
    const box = top.getBoundingClientRect();
    if (top !== document.body && (box.top < 0 || box.bottom > innerHeight + 0.5)) faulty.push(top);
    return faulty.map((part) => part.outerHTML.slice(0, 120));
}"""


class Tab:
    """At a desk the person uses keys, and on a phone the buttons."""

    def __init__(self, page, *, is_phone):
        self.page = page
        self.is_phone = is_phone
        self.has_stopped_clock = False
        self._is_firefox = page.context.browser.browser_type.name == "firefox"
        self._last_tap = (-math.inf, (0, 0))

    def open(self, server, path):
        self.page.goto(server.link + path)
        if path != "live":
            self.settle()

    def settle(self):
        """Wait until the page waits for the person."""
        self.page.wait_for_function("() => document.body.ariaBusy === 'false'", polling=10)

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.settle()

    def click(self, selector, times=1):
        """Click in its middle, also if it says that it is disabled."""
        self.glance()
        target = self.page.locator(selector).first
        target.evaluate("part => part.scrollIntoView({block: 'nearest'})")
        box = target.bounding_box()
        middle = (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        # Firefox makes no click of a tap that it is sent.
        if self.is_phone and not self._is_firefox:
            self._tap_once(middle)
        else:
            self.click_at(*middle, times)

    def _tap_once(self, place):
        """Chromium counts taps by the real clock, so a tap near the last one waits until it is no double tap."""
        last_time, last_place = self._last_tap
        if math.dist(place, last_place) < _DOUBLE_TAP_PIXELS:
            time.sleep(max(0, last_time + _DOUBLE_TAP_SECONDS - time.monotonic()))
        self.page.touchscreen.tap(*place)
        self._last_tap = (time.monotonic(), place)
        self.settle()

    def click_at(self, x, y, times=1):
        """A double-click is a slow one: by its second click, the page has done its work and shown the result."""
        if self._is_firefox and times == 2:
            self._double_click_in_firefox(x, y)
            return
        self.page.mouse.move(x, y)
        for count in range(1, times + 1):
            if count > 1:
                self.glance()
            self.page.mouse.down(click_count=count)
            self.page.mouse.up(click_count=count)
            self.settle()

    def _double_click_in_firefox(self, x, y):
        """Firefox counts no clicks that Playwright sends. So click twice at one instant, and add its event."""
        self.stop_clock()
        self.click_at(x, y)
        self.click_at(x, y)
        event = "([clientX, clientY]) => new MouseEvent('dblclick', {bubbles: true, clientX, clientY})"
        self.page.evaluate(f"at => document.elementFromPoint(...at).dispatchEvent(({event})(at))", [x, y])
        self.page.clock.resume()
        self.settle()

    def answer(self, key, button):
        if self.is_phone:
            self.click(button)
        else:
            self.press(key)

    def button(self, command):
        scope = "#look" if self.is_open("look") else ":is(header, main, footer)"
        return f"{scope} [data-do={command}]"

    def do(self, command):
        """Give a command. If some of its visits are out of sight, agree to it once they are shown."""
        button = self.button(command)
        self.answer(self.page.get_attribute(button, "aria-keyshortcuts"), button)
        if self.is_open("question") and "out of sight" in self.page.inner_text("#question"):
            self.answer("Enter", "#yes")

    def choose(self, *visits):
        """Select these visits, or let go of them."""
        order = list(self.names())
        for visit in visits:
            if self.is_phone:
                self.click(f".tile[data-visit='{visit}']")
                continue
            steps = order.index(visit) - order.index(int(self.page.get_attribute(".tile[tabindex='0']", "data-visit")))
            arrows = ["ArrowRight"] * steps if steps > 0 else ["ArrowLeft"] * -steps
            if not arrows:
                self.page.focus(".tile[tabindex='0']")
            self.press(*arrows, "Space")

    def rename(self, typed, then=None):
        """`then` answers the question about a name that is on no list: a key, and the button that does the same."""
        self.do("rename")
        self.page.keyboard.type(typed)
        self.press("Enter")
        if then:
            assert self.is_open("insist")
            assert self.fits()
            self.answer(*then)

    def glance(self):
        """Let as much time pass on the page's clock as a person needs to see a new picture."""
        self.page.clock.fast_forward(500)

    def stop_clock(self):
        self.has_stopped_clock = True
        self.page.clock.pause_at(self.page.evaluate("Date.now()") / 1000 + 60)

    def is_open(self, dialog):
        return self.page.locator(f"#{dialog}").is_visible()

    def names(self):
        found = self.page.locator(".tile").evaluate_all(
            "tiles => tiles.map(tile => [tile.dataset.visit, tile.querySelector('.name').textContent])"
        )
        return {int(visit): name for visit, name in found}

    def visits(self, selector):
        return self.page.locator(selector).evaluate_all("all => all.map(one => Number(one.dataset.visit))")

    @property
    def selected(self):
        return self.visits(".tile[aria-selected=true]")

    @property
    def looked_at(self):
        """Give the number of the visit in the close look."""
        return int(self.page.inner_text("#look dd").partition(",")[0]) if self.is_open("look") else None

    def has_focus(self, selector):
        return self.page.locator(selector).first.evaluate("part => part === document.activeElement")

    def cut_off(self):
        """List what is wider than its place, or lies outside the window."""
        return self.page.evaluate(_CUT_OFF)

    def fits(self):
        assert self.cut_off() == []
        return True
