// Choosing the frame in which a visit's second insect is first seen.

import { answer, awaitAnswer } from "./dialogs.js";
import { ask, byId, clock, count, latestOnly } from "./page.js";
import { showSheet } from "./sheet.js";
import { Viewer } from "./viewer.js";

const dialog = byId("split");
const slider = dialog.querySelector("input");
const viewer = new Viewer(dialog.querySelector(".stage"));
let frames = [];
// The places in `frames`, by how far the box moved or grew there. Another insect most likely landed at the first.
let jumps = [];

// Gives the frame, or null if the reviewer goes back.
export async function askWhereToSplit(visit) {
  frames = await ask(`visits/${visit.id}/frames`);
  const jump = (place) => Math.hypot(...frames[place].box.map((side, index) => side - frames[place - 1].box[index]));
  jumps = [...frames.keys()].slice(1).sort((a, b) => jump(b) - jump(a));
  slider.max = frames.length - 1;
  viewer.zoomBy(0);
  await choose(jumps[0]);
  return awaitAnswer(dialog);
}

function choose(place) {
  slider.value = place;
  return showChoice();
}

const showChoice = latestOnly(async () => {
  const place = slider.valueAsNumber;
  const [last, first] = frames.slice(place - 1, place + 1);
  const caption = (words, one) => [[words, clock(one.time).slice(11)].filter(Boolean).join(", ")];
  await viewer.show([
    { picture: last, caption: caption("First insect", last) },
    { picture: first, caption: caption("Second insect", first) },
  ]);
  showSheet(dialog.querySelector(".place"), first, [last.box]);
  dialog.querySelector("output").textContent = `Frame ${count(place + 1)} of ${count(frames.length)}`;
  dialog.querySelector("form").dataset.frame = first.crop[0];
});

slider.oninput = () => showChoice();
slider.onkeydown = (event) => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  slider.form.requestSubmit();
};
byId("earlier").onclick = () => choose(slider.valueAsNumber - 1);
byId("later").onclick = () => choose(slider.valueAsNumber + 1);
byId("jump").onclick = () => choose(jumps[(jumps.indexOf(slider.valueAsNumber) + 1) % jumps.length]);

// The frame is the one on the screen, which may lag behind the slider.
dialog.addEventListener("submit", (event) => {
  event.preventDefault();
  answer(dialog, Number(event.target.dataset.frame));
});
