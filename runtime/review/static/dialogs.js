// Dialogs that wait for the person's answer.

import { byId, element } from "./page.js";
import { markBusy } from "./turns.js";

const LARGEST_PICTURE = 224;
const waiting = new Map();

// Shows a dialog, and gives what `answer` is called with. That is null if the person goes back.
export function awaitAnswer(dialog) {
  dialog.oncancel = () => answer(dialog, null);
  dialog.onclose = () => dialog.open || answer(dialog, null);
  dialog.showModal();
  markBusy(false);
  return new Promise((resolve) => waiting.set(dialog, resolve));
}

export function answer(dialog, value) {
  const resolve = waiting.get(dialog);
  if (!resolve) return;
  waiting.delete(dialog);
  markBusy(true);
  dialog.close();
  resolve(value);
}

export function cancelDialogs() {
  for (const dialog of [...waiting.keys()]) answer(dialog, null);
}

// Shows in an open dialog the visits that its answer is for. They are all in sight at once, as large as that allows.
export function showVisits(dialog, visits) {
  const sheet = dialog.querySelector(".visits");
  sheet.hidden = !visits.length;
  sheet.replaceChildren();
  dialog.classList.toggle("many", visits.length > 3);
  const width = sheet.clientWidth;
  const height = parseFloat(getComputedStyle(sheet).maxHeight);
  const sides = visits.map((_, place) => Math.min(width / (place + 1), height / Math.ceil(visits.length / (place + 1))));
  sheet.style.setProperty("--side", `${Math.floor(Math.min(LARGEST_PICTURE, Math.max(...sides)))}px`);
  for (const { id, picture, name } of visits) {
    const image = element("img", { src: picture, alt: name, title: name });
    image.dataset.visit = id;
    sheet.append(image);
  }
}

// Asks a question of yes or no. Enter says no, unless `isExpected`.
export function askYes({ title, text, yes, isExpected = false }, visits = []) {
  const dialog = byId("question");
  dialog.querySelector("h3").textContent = title;
  dialog.querySelector("p").textContent = text;
  byId("yes").firstChild.textContent = yes;
  const answered = awaitAnswer(dialog);
  showVisits(dialog, visits);
  byId(isExpected ? "yes" : "no").focus();
  return answered;
}

byId("yes").onclick = () => answer(byId("question"), true);

addEventListener("click", ({ target }) => {
  if (target.closest("[data-close]")) answer(target.closest("dialog"), null);
});
