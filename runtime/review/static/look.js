// The close look at one visit, beside a confirmed example of a candidate.

import { byId, chanceOf, clock, counted, element, facts, keyed, nameOf, nightOf, redraw, seasonFlag } from "./page.js";
import { showSheet } from "./sheet.js";
import { alone } from "./turns.js";
import { Viewer } from "./viewer.js";

const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");
// Nobody has judged a picture that came up sooner than this. A key or a tap that comes so soon was meant for the last one.
const GLANCE_MS = 350;
const dialog = byId("look");
export const viewer = new Viewer(byId("stage"));
export let shown = null;
let crop, example;
let turn = 0;
let wantsExample = innerWidth > innerHeight;
let seenFrom = 0;

export const isOpen = () => dialog.open;
export const close = () => dialog.close();
export const isSeen = () => performance.now() >= seenFrom;
// A name is given to the insect in the crop that is on the screen.
export const subject = () => ({ ...shown, picture: crop.picture, shown: { ...shown.shown, crop: crop.crop } });
const examples = () => shown.candidates.flatMap((candidate) => candidate.examples.map((picture) => ({ picture, candidate })));

// `isUnasked` is for a visit that takes the place of the one that was just decided.
export async function show(visit, { isUnasked = false }) {
  const isAnother = !dialog.open || visit.id !== shown.id;
  const kept = isAnother ? null : visit.crops.find((one) => String(one.crop) === String(crop.crop));
  shown = visit;
  crop = kept ?? visit.crops[0];
  example = wantsExample ? examples()[0] : undefined;
  if (isAnother) turn = 0;
  await showPictures();
  if (isAnother) viewer.zoomBy(0);
  dialog.querySelector("h3").replaceChildren(nameOf(visit), visit.person ? ` ✓ ${visit.person}` : "", seasonFlag(visit));
  byId("offered").textContent = visit.has_candidates ? "Candidates, and confirmed examples" : "Names that people gave to the most alike";
  byId("offered").hidden = !visit.candidates.length;
  byId("splitting").hidden = visit.frames < 2;
  showFacts();
  if (!dialog.open) dialog.showModal();
  if (isAnother) for (const part of dialog.querySelectorAll(".columns, .side")) part.scrollTop = 0;
  seenFrom = isUnasked ? performance.now() + GLANCE_MS : 0;
}

async function showPictures() {
  const entries = [{ picture: { ...crop, angle: crop.angle + turn }, caption: [`This visit, ${clock(crop.time).slice(11) || shown.id}`] }];
  if (example) entries.push(exampleEntry());
  await viewer.show(entries);
  const others = shown.crops.map((one, place) => thumbnail(one, `crop ${place}`, `Crop ${place + 1}`, one === crop, () => showCrop(one)));
  redraw(byId("crops"), others.length > 1 ? others : []);
  redraw(byId("candidates"), shown.candidates.map(candidateRow));
  showSheet(byId("place"), crop, shown.trail);
}

// Where the traps' scales are unknown, the example is made as large as the visit, and says so.
function exampleEntry() {
  const { picture, candidate } = example;
  const howLarge = picture.scale === null ? `at ${picture.trap}, not to scale` : "same scale";
  const caption = [nameOf(candidate), ` ✓ ${picture.person}, ${howLarge}`];
  return { picture, caption, scale: picture.scale ?? crop.side / picture.side };
}

function showFacts() {
  const given = shown.names_given.map((one) => `${one.name}, by ${one.by_person ? one.by : `the model ${one.by}`}${one.undone ? " (undone)" : ""}`);
  const times = new Set([shown.arrival, shown.last].map((time) => clock(time).slice(11)));
  dialog.querySelector("dl").replaceChildren(
    ...facts({
      Visit: `${shown.id}, at ${shown.trap}`,
      Night: nightOf(shown),
      Seen: [[...times].join(" to "), counted(shown.frames, "frame")].filter(Boolean).join(", "),
      Flies: shown.months.map((month) => MONTHS[month - 1]).join(", "),
      Length: shown.length_mm && `${shown.length_mm} mm`,
      File: shown.crops[0].file,
      Named: given.join("\n"),
    }),
  );
}

function thumbnail({ picture }, key, alt, isShown, onChoose) {
  const button = element("button", { ariaPressed: isShown, title: alt, onclick: () => alone(onChoose) }, element("img", { src: picture, alt }));
  return keyed(key, button);
}

function candidateRow(candidate, place) {
  const chance = candidate.probability === null ? "" : chanceOf(candidate.probability);
  const button = element("button", { className: "candidate", value: candidate.name }, element("kbd", {}, place + 1));
  button.append(nameOf(candidate), seasonFlag(candidate), element("b", {}, chance));
  button.dataset.do = "candidate";
  button.setAttribute("aria-keyshortcuts", place + 1);
  const pictures = candidate.examples.map((picture, index) => {
    const isShown = picture === example?.picture;
    const choose = () => showExample(isShown ? undefined : { picture, candidate });
    return thumbnail(picture, `example ${place} ${index}`, `Confirmed by ${picture.person}`, isShown, choose);
  });
  return element("li", {}, keyed(`candidate ${place}`, button), element("div", { className: "thumbnails" }, ...pictures));
}

function showCrop(another) {
  crop = another;
  return showPictures();
}

function showExample(another) {
  example = another;
  wantsExample = Boolean(another);
  return showPictures();
}

// After the last comes none, which leaves the whole stage to the visit.
export function nextExample() {
  const all = examples();
  if (all.length) return showExample(all[all.findIndex((one) => one.picture === example?.picture) + 1]);
}

export function turnCrop() {
  turn += 45;
  return showPictures();
}
