// The close look at one visit, beside a confirmed example of a candidate.

import { byId, definitions, element, replaceKeepingFocus, withKey } from "./dom.js";
import { counted, formatNight, formatProbability, joinKnown, nameElement, seasonFlag, timeOfDay } from "./format.js";
import { showSheet } from "./sheet.js";
import { runIfIdle } from "./tasks.js";
import { Viewer } from "./viewer.js";

const MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
// Nobody judges a new picture in less than this. A key or a tap that comes sooner was meant for the last one.
const GLANCE_MS = 350;
const TURN_DEGREES = 45;
const dialog = byId("look");
export const viewer = new Viewer(byId("stage"));
// The visit in the close look, and which of its crops is on the screen.
export let visit = null;
let crop;
// The example beside it, as `{ picture, candidate }`, if there is one.
let example;
let wantsExample = innerWidth > innerHeight;
// The degrees by which the person has turned the crop.
let extraAngle = 0;
let seenFrom = 0;

export const isOpen = () => dialog.open;
export const close = () => dialog.close();
export const hasBeenSeen = () => performance.now() >= seenFrom;

// Returns the visit as the target of a decision. A name is given to the insect in the crop that is on the screen.
export function asTarget() {
  return { ...visit, picture: crop.picture, shown: { ...visit.shown, crop: crop.crop } };
}

// Shows a visit. `isUnasked` is for one that takes the place of the visit that was just decided.
export async function show(newVisit, { isUnasked = false }) {
  const isAnother = !dialog.open || newVisit.id !== visit.id;
  const sameCrop = isAnother ? null : newVisit.crops.find((other) => other.crop.join() === crop.crop.join());
  visit = newVisit;
  crop = sameCrop ?? visit.crops[0];
  example = wantsExample ? allExamples()[0] : undefined;
  if (isAnother) extraAngle = 0;
  await showPictures();
  if (isAnother) viewer.resetZoom();
  showTexts();
  if (!dialog.open) dialog.showModal();
  if (isAnother) {
    for (const scroller of dialog.querySelectorAll(".columns, .side")) scroller.scrollTop = 0;
  }
  seenFrom = isUnasked ? performance.now() + GLANCE_MS : 0;
}

// Shows the next example. After the last comes none, which leaves the whole stage to the visit.
export async function nextExample() {
  const examples = allExamples();
  if (!examples.length) return;
  const index = examples.findIndex(({ picture }) => picture === example?.picture);
  await showExample(examples[index + 1]);
}

export function turnCrop() {
  extraAngle += TURN_DEGREES;
  return showPictures();
}

function allExamples() {
  return visit.candidates.flatMap((candidate) => candidate.examples.map((picture) => ({ picture, candidate })));
}

function showCrop(newCrop) {
  crop = newCrop;
  return showPictures();
}

function showExample(newExample) {
  example = newExample;
  wantsExample = Boolean(newExample);
  return showPictures();
}

async function showPictures() {
  const turnedCrop = { ...crop, angle: crop.angle + extraAngle };
  const panes = [{ picture: turnedCrop, caption: [`This visit, ${timeOfDay(crop.time) || visit.id}`] }];
  if (example) panes.push(examplePane());
  await viewer.show(panes);
  replaceKeepingFocus(byId("crops"), visit.crops.length > 1 ? visit.crops.map(cropThumbnail) : []);
  replaceKeepingFocus(byId("candidates"), visit.candidates.map(candidateRow));
  showSheet(byId("place"), crop, visit.trail);
}

// Where the traps' scales are unknown, the example is made as large as the visit, and says so.
function examplePane() {
  const { picture, candidate } = example;
  const scaleNote = picture.scale === null ? `at ${picture.trap}, not to scale` : "same scale";
  const caption = [nameElement(candidate), ` ✓ ${picture.person}, ${scaleNote}`];
  return { picture, caption, scale: picture.scale ?? crop.side / picture.side };
}

function showTexts() {
  const verifiedBy = visit.person ? ` ✓ ${visit.person}` : "";
  dialog.querySelector("h3").replaceChildren(nameElement(visit), verifiedBy, seasonFlag(visit));
  byId("offered").textContent = visit.has_candidates
    ? "Candidates, and confirmed examples"
    : "Names that people gave to the most alike";
  byId("offered").hidden = !visit.candidates.length;
  byId("splitting").hidden = visit.frames < 2;

  const first = timeOfDay(visit.arrival);
  const last = timeOfDay(visit.last);
  const facts = {
    Visit: `${visit.id}, at ${visit.trap}`,
    Night: formatNight(visit.night),
    Seen: joinKnown([first === last ? first : `${first} to ${last}`, counted(visit.frames, "frame")], ", "),
    Flies: visit.months.map((month) => MONTHS[month - 1]).join(", "),
    Length: visit.length_mm && `${visit.length_mm} mm`,
    File: visit.crops[0].file,
    Named: visit.names_given.map(describeNaming).join("\n"),
  };
  dialog.querySelector("dl").replaceChildren(...definitions(facts));
}

function describeNaming({ name, by, by_person: isByPerson, undone: isUndone }) {
  const text = isByPerson ? `${name}, by ${by}` : `${name}, by the model ${by}`;
  return isUndone ? `${text} (undone)` : text;
}

function thumbnail({ src, key, alt, isShown, onChoose }) {
  const button = element("button", { ariaPressed: isShown, title: alt, onclick: () => runIfIdle(onChoose) });
  button.append(element("img", { src, alt }));
  return withKey(key, button);
}

function cropThumbnail(someCrop, index) {
  return thumbnail({
    src: someCrop.picture,
    key: `crop ${index}`,
    alt: `Crop ${index + 1}`,
    isShown: someCrop === crop,
    onChoose: () => showCrop(someCrop),
  });
}

function candidateRow(candidate, index) {
  const shortcut = index + 1;
  const probability = candidate.probability === null ? "" : formatProbability(candidate.probability);
  const button = element("button", { className: "candidate", value: candidate.name });
  button.append(
    element("kbd", {}, shortcut),
    nameElement(candidate),
    seasonFlag(candidate),
    element("b", {}, probability),
  );
  button.dataset.do = "candidate";
  button.setAttribute("aria-keyshortcuts", shortcut);
  const thumbnails = candidate.examples.map((picture, exampleIndex) => {
    const isShown = picture === example?.picture;
    return thumbnail({
      src: picture.picture,
      key: `example ${index} ${exampleIndex}`,
      alt: `Confirmed by ${picture.person}`,
      isShown,
      onChoose: () => showExample(isShown ? undefined : { picture, candidate }),
    });
  });
  return element(
    "li",
    {},
    withKey(`candidate ${index}`, button),
    element("div", { className: "thumbnails" }, ...thumbnails),
  );
}
