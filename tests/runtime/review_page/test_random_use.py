"""Random clicks and keys never store a decision for a visit that was not selected and in view."""

import random
from pathlib import Path

import pytest

from tests.runtime.review_page.crowd import kinds_decided

LEAST_STEPS, MOST_STEPS, LEAST_DECISIONS = 120, 2000, 5
GRID_KEYS = [*"ccmxrjuaggnph ", " ", "Enter", "Escape", "ArrowRight", "ArrowDown", "ArrowUp", "Shift+ArrowRight"]
KEYS = {
    None: GRID_KEYS,
    "look": [*"cx12rsue+", "ArrowRight", "ArrowLeft", "Escape", "Escape", "Escape"],
    "rename": [*"no", "ArrowDown", "Enter", "Enter", "Escape"],
}
OTHER_KEYS = ["Enter", "Escape", "y", "s", "ArrowRight"]
_SCREEN = """() => {
    const dialog = [...document.querySelectorAll("dialog[open]")].at(-1);
    const wanted = dialog ? "button, li[role=option], .visits img" : ".tile, .group, #actions button, #names a";
    const boxes = [...(dialog ?? document).querySelectorAll(wanted)].map((part) => part.getBoundingClientRect());
    const middles = boxes.map((box) => [box.x + box.width / 2, box.y + box.height / 2]);
    return [dialog?.id ?? null, middles.filter(([x, y]) => x > 0 && y > 0 && y < innerHeight)];
}"""


def count_decisions(page):
    """Count those about visits, which an undo or an audit is not."""
    return page.evaluate("witnessed.filter(one => one.decided.length).length")


@pytest.mark.parametrize(("seed", "is_phone"), [(0, False), (1, True)])
def test_random_clicks_and_keys_decide_only_what_was_selected_and_in_view(server, db, open_tab, seed, is_phone):
    chance = random.Random(seed)
    anna = open_tab(server, path="?name=", is_phone=is_phone)
    page = anna.page
    page.evaluate(f"() => {{ {Path(__file__).with_name('witness.js').read_text()} }}")
    anna.stop_clock()  # Whether a key or a click comes too soon then depends on the steps, and not on the machine.
    for step in range(MOST_STEPS):
        # A second key is lost or not as the page's work takes its time, so no seed can promise a number of decisions.
        if step >= LEAST_STEPS and count_decisions(page) >= LEAST_DECISIONS:
            break
        dialog, places = page.evaluate(_SCREEN)
        [action] = chance.choices(["key", "two keys", "click", "double-click", "scroll", "look"], [8, 2, 4, 2, 2, 2])
        if action in ("key", "two keys"):
            # The second comes while the page is still at work on the first.
            for key in chance.choices(KEYS.get(dialog, OTHER_KEYS), k=1 if action == "key" else 2):
                page.keyboard.press(key)
        elif action in ("click", "double-click"):
            before = len(kinds_decided(db))
            anna.glance()
            anna.click_at(*chance.choice(places), times=1 if action == "click" else 2)
            assert len(kinds_decided(db)) <= before + 1
        elif action == "scroll":
            page.evaluate("by => document.querySelector('dialog[open]') || scrollBy(0, by)", chance.randint(-500, 700))
        else:
            anna.glance()
        anna.settle()
    witnessed = page.evaluate("witnessed")
    assert [one["kind"] for one in witnessed] == kinds_decided(db)
    assert [one for one in witnessed if not set(one["decided"]) <= set(one["allowed"])] == []
    assert count_decisions(page) >= LEAST_DECISIONS
