"use strict";

// The gallery: a tile for each visit, the filters, and the close-up. `byId` and `addressParams` are from page.js.

// Tiles are made a batch at a time, since a phone cannot hold a season of pictures in its document.
const BATCH_SIZE = 60;
const ORDERS = {
  arrival: () => 0,
  surest: (a, b) => b.confidence - a.confidence,
  doubtful: (a, b) => a.confidence - b.confidence,
};
const STEP_BY_KEY = { ArrowLeft: -1, ArrowRight: 1 };

const names = JSON.parse(byId("names").textContent);
const visits = JSON.parse(byId("records").textContent);
const filters = byId("filters");
const fields = filters.elements;
const tiles = byId("tiles");
const moreButton = byId("more");
const closeup = byId("closeup");
// The visits that pass the filters, in the chosen order.
let matching = [];
let appliedFilters = null;
let closeupIndex = 0;

// Rounds down, so that 99.6% does not read as certainty, and a tile that says 90% passes a filter at 90%.
const percent = (visit) => Math.floor(visit.confidence * 100 + 1e-4);
const formatCount = (number) => number.toLocaleString("en");
const filtersAsText = () => String(new URLSearchParams(new FormData(filters)));
const isOnCloseupStep = () => history.state?.closeup !== undefined;

// Makes an element. Strings among its children become text, never markup.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function makeTile(visit) {
  const tile = element("button", { className: "tile", onclick: () => openCloseup(matching.indexOf(visit)) });
  tile.append(element("img", { src: visit.crop, alt: "" }));
  tile.append(element("span", { className: visit.named ? "name" : "name unknown" }, names[visit.species]));
  if (visit.outOfSeason) tile.append(element("span", { className: "flag" }, "out of season"));
  tile.append(element("small", {}, element("span", {}, tileTime(visit)), element("b", {}, tileNote(visit))));
  return tile;
}

function tileTime(visit) {
  if (!visit.time) return `visit ${visit.id}`;
  const hasSeveralNights = fields.night.length > 2; // The first option is "All".
  const dayWithoutYear = hasSeveralNights ? visit.day.replace(/ \d+$/, "") : "";
  return `${dayWithoutYear} ${visit.time.slice(0, "HH:MM".length)}`;
}

function tileNote(visit) {
  if (visit.by) return `✓ ${visit.by}`;
  return visit.named ? `${percent(visit)}%` : "";
}

// A visit without a species gets no percentages, which would read as a name.
function describeCandidates(visit) {
  if (!visit.top.length) return "";
  if (visit.named || visit.by) return visit.top.map(([name, share]) => `${name} ${share}%`).join("\n");
  return ["No species is safe to state. Nearest:", ...visit.top.map(([name]) => name)].join("\n");
}

// Returns the terms and descriptions of the close-up's list. An empty fact is left out.
function closeupFacts(visit) {
  const frames = `${visit.frames} ${visit.frames === 1 ? "frame" : "frames"}`;
  const facts = {
    Visit: String(visit.id),
    Trap: visit.trap,
    Arrived: visit.time && `${visit.day}, ${visit.time}`,
    Stayed: visit.stay ? `${visit.stay}, ${frames}` : frames,
    Season: visit.outOfSeason && "The checklist says that it does not fly in this month",
    Length: visit.mm && `${visit.mm} mm`,
    "Named by": visit.by ?? (visit.top.length ? "The model; not verified" : "Nobody yet"),
    Candidates: describeCandidates(visit),
    Picture: visit.file,
  };
  const known = Object.entries(facts).filter(([, value]) => value);
  return known.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]);
}

function showCloseup(index) {
  const visit = matching[index];
  if (!visit) return;
  closeupIndex = index;
  history.replaceState({ closeup: index }, "");
  closeup.querySelector("img").src = visit.crop;
  closeup.querySelector("h3").textContent = names[visit.species];
  closeup.querySelector("dl").replaceChildren(...closeupFacts(visit));
  byId("previous").disabled = index === 0;
  byId("next").disabled = index === matching.length - 1;
  if (!closeup.open) closeup.showModal();
  if (document.activeElement.disabled) closeup.querySelector("img").focus();
  closeup.scrollTop = 0;
}

// A close-up is a step in the history, so that Back closes it.
function openCloseup(index) {
  history.replaceState({}, "");
  history.pushState({ closeup: index }, "");
  showCloseup(index);
}

function showNextBatch() {
  const start = tiles.childElementCount;
  tiles.append(...matching.slice(start, start + BATCH_SIZE).map(makeTile));
  moreButton.hidden = tiles.childElementCount === matching.length;
  let status = `Matching visits: ${formatCount(matching.length)} of ${formatCount(visits.length)}.`;
  if (!moreButton.hidden) status += ` Showing ${formatCount(tiles.childElementCount)}.`;
  byId("shown").textContent = status;
}

function applyFilters() {
  const species = fields.species.value;
  const night = fields.night.value;
  const trap = fields.trap.value;
  const leastPercent = fields.confidence.valueAsNumber;
  fields.least.value = `${leastPercent}%`;
  appliedFilters = filtersAsText();
  matching = visits
    .filter((visit) => species === "" || names[visit.species] === species)
    .filter((visit) => night === "" || visit.night === night)
    .filter((visit) => trap === "" || visit.trap === trap)
    .filter((visit) => percent(visit) >= leastPercent)
    .sort(ORDERS[fields.order.value]);
  tiles.replaceChildren();
  showNextBatch();
}

function acceptsValue(field, value) {
  return !field.options || Array.from(field.options).some((option) => option.value === value);
}

// Sets the filters and the close-up as the address and the history have them.
function followAddress() {
  filters.reset();
  for (const [name, value] of addressParams()) {
    const field = fields.namedItem(name);
    if (field && acceptsValue(field, value)) field.value = value;
  }
  fields.least.value = `${fields.confidence.value}%`;
  // The tiles stay as they are while the filters do, with their focus and all that "Show more" added.
  if (filtersAsText() !== appliedFilters) applyFilters();
  if (isOnCloseupStep()) showCloseup(history.state.closeup);
  else closeup.close();
}

filters.addEventListener("input", () => {
  history.replaceState({}, "", `#${filtersAsText()}&at=gallery`); // For a reload or a bookmark.
  applyFilters();
});
byId("previous").addEventListener("click", () => showCloseup(closeupIndex - 1));
byId("next").addEventListener("click", () => showCloseup(closeupIndex + 1));
closeup.addEventListener("keydown", (event) => {
  if (event.key in STEP_BY_KEY) showCloseup(closeupIndex + STEP_BY_KEY[event.key]);
});
closeup.addEventListener("click", (event) => {
  if (event.target === closeup) closeup.close(); // The click was on the backdrop.
});
closeup.addEventListener("close", () => {
  if (!closeup.open && isOnCloseupStep()) history.back();
});
moreButton.addEventListener("click", () => {
  const firstNew = tiles.childElementCount;
  showNextBatch();
  tiles.children[firstNew].focus({ preventScroll: true });
});
addEventListener("addresschange", followAddress);
addEventListener("beforeprint", () => {
  while (!moreButton.hidden) showNextBatch();
});
filters.hidden = false;
followAddress();
