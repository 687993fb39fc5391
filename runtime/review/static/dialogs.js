// Dialogs that wait for the person's answer.

import { byId, element } from "./page.js";
import { markBusy } from "./turns.js";

const LARGEST_PICTURE = 224;
const LEAST_PICTURE = 16;
const LEAVING = "Click one to leave it out.";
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
// With `leftOut`, a click on one puts its number into that set, or takes it out again.
export function showVisits(dialog, visits, leftOut) {
  const sheet = dialog.querySelector(".visits");
  const hint = sheet.nextElementSibling;
  const isChoosable = Boolean(leftOut) && visits.length > 1;
  dialog.classList.toggle("many", visits.length > 2);
  sheet.classList.toggle("choosable", isChoosable);
  hint.textContent = isChoosable ? LEAVING : "";
  sheet.replaceChildren();
  sheet.style.setProperty("--side", `${sideFor(visits.length, sheet, dialog)}px`);
  for (const { id, picture, name } of visits) {
    const image = element("img", { src: picture, alt: name, title: name });
    image.dataset.visit = id;
    image.onmousedown = (event) => event.preventDefault(); // The keyboard stays where it is.
    image.onclick = () => {
      if (!isChoosable) return;
      leftOut[image.classList.toggle("left-out") ? "add" : "delete"](id);
      hint.textContent = leftOut.size ? `${leftOut.size} will be left out.` : LEAVING;
    };
    sheet.append(image);
  }
}

// Tries each number of columns in the room that the rest of the dialog leaves for the sheet, which is still empty.
function sideFor(count, sheet, dialog) {
  const mostHeight = (part) => parseFloat(getComputedStyle(part).maxHeight);
  const width = sheet.clientWidth - 1;
  const height = Math.min(mostHeight(sheet), mostHeight(dialog) - dialog.offsetHeight - 1);
  const sides = Array.from({ length: count }, (_, place) => Math.min(width / (place + 1), height / Math.ceil(count / (place + 1))));
  return Math.floor(Math.min(LARGEST_PICTURE, Math.max(LEAST_PICTURE, ...sides)));
}

// Asks a question of yes or no. Enter says no, unless `isExpected`.
export function askYes({ title, text, yes, isExpected = false }, visits = [], leftOut = null) {
  const dialog = byId("question");
  dialog.querySelector("h3").textContent = title;
  dialog.querySelector("p").textContent = text;
  byId("yes").firstChild.textContent = yes;
  const answered = awaitAnswer(dialog);
  showVisits(dialog, visits, leftOut);
  byId(isExpected ? "yes" : "no").focus();
  return answered;
}

byId("yes").onclick = () => answer(byId("question"), true);

addEventListener("click", ({ target }) => {
  if (target.closest("[data-close]")) answer(target.closest("dialog"), null);
});
