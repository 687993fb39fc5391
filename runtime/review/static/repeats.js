// Drops the second click of a double-click, and the repeats of a held Enter or Space.
// They would fall on whatever the first has put there. So they count only on the same `data-repeats` control.

const DOUBLE_TAP_MS = 400;
const DOUBLE_TAP_PIXELS = 16;
let lastControl = null;
let lastClick = { x: 0, y: 0, time: -Infinity };

function filterRepeat(event, isRepeat) {
  const control = event.target.closest?.("[data-repeats]") ?? null;
  if (!isRepeat) {
    lastControl = control;
  } else if (!control || control !== lastControl) {
    event.preventDefault();
    event.stopImmediatePropagation();
  }
}

// Not every browser counts taps, so a click that follows at once in the same place is a second one too.
function isSecondClick(event) {
  if (!event.detail) return false; // It came from a key.
  const before = lastClick;
  lastClick = { x: event.clientX, y: event.clientY, time: performance.now() };
  const isSoon = lastClick.time - before.time < DOUBLE_TAP_MS;
  const isNear = Math.hypot(lastClick.x - before.x, lastClick.y - before.y) < DOUBLE_TAP_PIXELS;
  return event.detail > 1 || (isSoon && isNear);
}

function onKey(event) {
  if (event.key === "Enter" || event.key === " ") filterRepeat(event, event.repeat);
}

addEventListener("click", (event) => filterRepeat(event, isSecondClick(event)), { capture: true });
addEventListener("dblclick", (event) => filterRepeat(event, true), { capture: true });
addEventListener("keydown", onKey, { capture: true });
