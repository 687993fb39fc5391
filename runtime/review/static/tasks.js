// The page's queue of tasks, which run one at a time, and the status line that says how they went.

import { byId } from "./dom.js";

let queue = Promise.resolve();
let unfinished = 0;

export function showStatus(text, { isWarning = false } = {}) {
  for (const line of document.querySelectorAll(".status")) {
    line.firstChild.textContent = text;
    line.classList.toggle("warning", isWarning);
  }
}

export const showWarning = (text) => showStatus(text, { isWarning: true });

// The page is busy while it works, and not while it waits for the person.
export function markBusy(isBusy) {
  document.body.ariaBusy = String(isBusy);
}

// Runs `task` after all that have begun. This is for what must not be lost, such as Back.
export function enqueue(task) {
  unfinished += 1;
  markBusy(true);
  queue = queue
    .then(task)
    .catch((error) => showWarning(error.message))
    .finally(() => {
      unfinished -= 1;
      markBusy(unfinished > 0);
      if (!unfinished) byId("groups").dispatchEvent(new Event("idle"));
    });
}

// Runs `task` now or never. A key that is pressed while the page changes would act on what nobody has seen yet.
export function runIfIdle(task) {
  if (!unfinished) enqueue(task);
}
