// Opens dialogs that wait for the person's answer.

import { byId, element } from "./dom.js";
import { clamp } from "./format.js";
import { markBusy } from "./tasks.js";

// The side of a visit's picture, in pixels.
const LARGEST_SIDE = 224;
const SMALLEST_SIDE = 16;
const LEAVE_OUT_HINT = "Click one to leave it out.";
// For each open dialog, the function that resolves its promise.
const resolvers = new Map();

// Shows a dialog, and resolves to the value that `answer` is called with. That is null if the person goes back.
export function awaitAnswer(dialog) {
  dialog.oncancel = () => answer(dialog, null);
  dialog.onclose = () => {
    if (!dialog.open) answer(dialog, null); // It may have been opened again since.
  };
  dialog.showModal();
  markBusy(false);
  return new Promise((resolve) => resolvers.set(dialog, resolve));
}

// Closes a dialog with this answer.
export function answer(dialog, value) {
  const resolve = resolvers.get(dialog);
  if (!resolve) return;
  resolvers.delete(dialog);
  markBusy(true);
  dialog.close();
  resolve(value);
}

export function cancelDialogs() {
  for (const dialog of Array.from(resolvers.keys())) answer(dialog, null);
}

// Shows in an open dialog the visits that its answer is for. They are all in sight at once, as large as that allows.
// With `leftOut`, a click on one puts its number into that set, or takes it out again.
export function showVisits(dialog, visits, leftOut) {
  const pictures = dialog.querySelector(".visits");
  const hint = pictures.nextElementSibling;
  const canLeaveOut = Boolean(leftOut) && visits.length > 1;
  dialog.classList.toggle("many", visits.length > 2);
  pictures.classList.toggle("choosable", canLeaveOut);
  hint.textContent = canLeaveOut ? LEAVE_OUT_HINT : "";
  pictures.replaceChildren();
  pictures.style.setProperty("--side", `${largestFittingSide(visits.length, pictures, dialog)}px`);
  for (const { id, picture, name } of visits) {
    const image = element("img", { src: picture, alt: name, title: name });
    image.dataset.visit = id;
    image.onmousedown = (event) => event.preventDefault(); // The focus stays where it is.
    image.onclick = () => {
      if (!canLeaveOut) return;
      const isLeftOut = image.classList.toggle("left-out");
      if (isLeftOut) leftOut.add(id);
      else leftOut.delete(id);
      hint.textContent = leftOut.size ? `${leftOut.size} will be left out.` : LEAVE_OUT_HINT;
    };
    pictures.append(image);
  }
}

// Returns the side at which `count` squares fit in the room that the dialog leaves for `container`, which is empty.
function largestFittingSide(count, container, dialog) {
  const maxHeight = (node) => parseFloat(getComputedStyle(node).maxHeight);
  const width = container.clientWidth - 1;
  const height = Math.min(maxHeight(container), maxHeight(dialog) - dialog.offsetHeight - 1);
  let side = 0;
  for (let columns = 1; columns <= count; columns++) {
    const rows = Math.ceil(count / columns);
    side = Math.max(side, Math.min(width / columns, height / rows));
  }
  return Math.floor(clamp(side, SMALLEST_SIDE, LARGEST_SIDE));
}

// Asks a question about these visits, and resolves to true for a yes. Enter says no, unless `isYesExpected`.
export function askYesOrNo({ title, text, yes, isYesExpected = false }, visits = [], leftOut = null) {
  const dialog = byId("question");
  dialog.querySelector("h3").textContent = title;
  dialog.querySelector("p").textContent = text;
  byId("yes").firstChild.textContent = yes;
  const answered = awaitAnswer(dialog);
  showVisits(dialog, visits, leftOut);
  byId(isYesExpected ? "yes" : "no").focus();
  return answered;
}

byId("yes").onclick = () => answer(byId("question"), true);

addEventListener("click", ({ target }) => {
  if (target.closest("[data-close]")) answer(target.closest("dialog"), null);
});
