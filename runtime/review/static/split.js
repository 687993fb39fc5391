// The dialog for choosing the frame in which a visit's second insect is first seen.

import { getJson } from "./api.js";
import { answer, awaitAnswer } from "./dialogs.js";
import { byId } from "./dom.js";
import { formatCount, joinKnown, timeOfDay } from "./format.js";
import { latestOnly } from "./latest-only.js";
import { showSheet } from "./sheet.js";
import { Viewer } from "./viewer.js";

const dialog = byId("split");
const slider = dialog.querySelector("input");
const viewer = new Viewer(dialog.querySelector(".stage"));
// The visit's picture in each of its frames.
let pictures = [];
// Indices into `pictures`, the largest jump of the box first. That is where another insect most likely landed.
let jumps = [];
// The frame on the screen, which may lag behind the slider.
let shownFrame = null;

// Resolves to the frame's id, or to null if the reviewer goes back.
export async function askWhereToSplit(visit) {
  pictures = await getJson(`visits/${visit.id}/frames`);
  jumps = Array.from(pictures.keys()).slice(1);
  jumps.sort((a, b) => jumpAt(b) - jumpAt(a));
  slider.max = pictures.length - 1;
  viewer.resetZoom();
  await choose(jumps[0]);
  return awaitAnswer(dialog);
}

// Returns how far the box moved or grew since the frame before.
function jumpAt(index) {
  const before = pictures[index - 1].box;
  const differences = pictures[index].box.map((value, side) => value - before[side]);
  return Math.hypot(...differences);
}

function choose(index) {
  slider.value = index;
  return showChoice();
}

function chooseNextJump() {
  const next = jumps.indexOf(slider.valueAsNumber) + 1;
  return choose(jumps[next % jumps.length]);
}

const pane = (title, picture) => ({ picture, caption: [joinKnown([title, timeOfDay(picture.time)], ", ")] });

const showChoice = latestOnly(async () => {
  const index = slider.valueAsNumber;
  const before = pictures[index - 1];
  const after = pictures[index];
  await viewer.show([pane("First insect", before), pane("Second insect", after)]);
  showSheet(dialog.querySelector(".place"), after, [before.box]);
  dialog.querySelector("output").textContent = `Frame ${formatCount(index + 1)} of ${formatCount(pictures.length)}`;
  const [frame] = after.crop;
  shownFrame = frame;
});

slider.oninput = () => showChoice();
slider.onkeydown = (event) => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  slider.form.requestSubmit();
};
byId("earlier").onclick = () => choose(slider.valueAsNumber - 1);
byId("later").onclick = () => choose(slider.valueAsNumber + 1);
byId("jump").onclick = chooseNextJump;

dialog.addEventListener("submit", (event) => {
  event.preventDefault();
  answer(dialog, shownFrame);
});
