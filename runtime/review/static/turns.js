// The page does one thing at a time, and says how that went.

import { byId } from "./page.js";

const DOUBLE_TAP_MS = 400;
const DOUBLE_TAP_PIXELS = 16;
let queue = Promise.resolve();
let unfinished = 0;

export function say(text, isWarning = false) {
  for (const line of document.querySelectorAll(".said")) {
    line.firstChild.textContent = text;
    line.classList.toggle("warning", isWarning);
  }
}

export const markBusy = (isBusy) => (document.body.ariaBusy = String(isBusy));

// Does `work` after all that has begun. This is for what must not be lost, such as Back.
export function inTurn(work) {
  unfinished += 1;
  markBusy(true);
  queue = queue
    .then(work)
    .catch((error) => say(error.message, true))
    .finally(() => {
      unfinished -= 1;
      markBusy(unfinished > 0);
      if (!unfinished) byId("groups").dispatchEvent(new Event("idle"));
    });
}

// Does `work` now or never. A key that is pressed while the page changes would act on what nobody has seen yet.
export function alone(work) {
  if (!unfinished) inTurn(work);
}

// The second click of a double-click, or a key that is held down, falls on whatever the first has put there.
// So it counts only on the same control, and only if that has `data-repeats`.
let lastControl = null;
let lastClick = { x: 0, y: 0, time: -Infinity };

function dropRepeat(event, isRepeat) {
  const control = event.target.closest?.("[data-repeats]") ?? null;
  if (!isRepeat) {
    lastControl = control;
  } else if (!control || control !== lastControl) {
    event.preventDefault();
    event.stopImmediatePropagation();
  }
}

// Not every browser counts taps, so a click that follows at once in the same place is a second one too.
function isSecondClick({ detail, clientX: x, clientY: y }) {
  if (!detail) return false; // It came from a key.
  const before = lastClick;
  lastClick = { x, y, time: performance.now() };
  return detail > 1 || (lastClick.time - before.time < DOUBLE_TAP_MS && Math.hypot(x - before.x, y - before.y) < DOUBLE_TAP_PIXELS);
}

addEventListener("click", (event) => dropRepeat(event, isSecondClick(event)), true);
addEventListener("dblclick", (event) => dropRepeat(event, true), true);
addEventListener("keydown", (event) => ["Enter", " "].includes(event.key) && dropRepeat(event, event.repeat), true);
