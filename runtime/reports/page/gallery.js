"use strict";

// Cards are made a page at a time, since a phone cannot hold a season of pictures in its document.
const PAGE = 60;
const ORDERS = {
  arrival: () => 0,
  surest: (a, b) => b.confidence - a.confidence,
  doubtful: (a, b) => a.confidence - b.confidence,
};

const names = JSON.parse(byId("names").textContent);
const visits = JSON.parse(byId("records").textContent);
const [filters, cards, more, closeup] = ["filters", "cards", "more", "closeup"].map(byId);
const fields = filters.elements;
let chosen = [];
let applied = null;
let inCloseup = 0;

// Rounded down, so that 99.6% does not read as certainty, and a card that says 90% passes a filter at 90%.
const percent = (visit) => Math.floor(visit.confidence * 100 + 1e-4);

// Names reach the document as text only, never as markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function card(visit) {
  const day = fields.night.length > 2 ? visit.day.replace(/ \d+$/, "") : "";
  const when = visit.time ? `${day} ${visit.time.slice(0, 5)}` : `visit ${visit.id}`;
  const note = visit.by ? `✓ ${visit.by}` : visit.named ? `${percent(visit)}%` : "";
  return element(
    "button",
    { className: "card", onclick: () => openCloseup(chosen.indexOf(visit)) },
    element("img", { src: visit.crop, alt: "" }),
    element("span", { className: visit.named ? "name" : "name unknown" }, names[visit.species]),
    ...(visit.outOfSeason ? [element("span", { className: "flag" }, "out of season")] : []),
    element("small", {}, element("span", {}, when), element("b", {}, note)),
  );
}

function showCloseup(place) {
  const visit = chosen[place];
  if (!visit) return;
  inCloseup = place;
  history.replaceState({ closeup: place }, "");
  const candidates = visit.top.map(([name, share]) => `${name} ${share}%`).join("\n");
  const nearest = candidates && `No species is safe to state. Nearest:\n${visit.top.map(([name]) => name).join("\n")}`;
  const facts = {
    Visit: String(visit.id),
    Trap: visit.trap,
    Arrived: visit.time && `${visit.day}, ${visit.time}`,
    Stayed: [visit.stay, `${visit.frames} ${visit.frames === 1 ? "frame" : "frames"}`].filter(Boolean).join(", "),
    Season: visit.outOfSeason && "The checklist says that it does not fly in this month",
    Length: visit.mm && `${visit.mm} mm`,
    "Named by": visit.by ?? (candidates ? "The model; not verified" : "Nobody yet"),
    Candidates: visit.named || visit.by ? candidates : nearest,
    Picture: visit.file,
  };
  const rows = Object.entries(facts).filter(([, value]) => value);
  closeup.querySelector("img").src = visit.crop;
  closeup.querySelector("h3").textContent = names[visit.species];
  closeup
    .querySelector("dl")
    .replaceChildren(...rows.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]));
  byId("previous").disabled = place === 0;
  byId("next").disabled = place === chosen.length - 1;
  if (!closeup.open) closeup.showModal();
  if (document.activeElement.disabled) closeup.querySelector("img").focus();
  closeup.scrollTop = 0;
}

function showMore() {
  cards.append(...chosen.slice(cards.childElementCount, cards.childElementCount + PAGE).map(card));
  const [shown, matching, all] = [cards.childElementCount, chosen.length, visits.length].map((n) =>
    n.toLocaleString("en"),
  );
  more.hidden = shown === matching;
  byId("shown").textContent = `Matching visits: ${matching} of ${all}.` + (more.hidden ? "" : ` Showing ${shown}.`);
}

function applyFilters() {
  const [species, night, least] = [fields.species.value, fields.night.value, fields.confidence.valueAsNumber];
  fields.least.value = `${least}%`;
  applied = filtersAsText();
  chosen = visits
    .filter((visit) => species === "" || names[visit.species] === species)
    .filter((visit) => (night === "" || visit.night === night) && percent(visit) >= least)
    .filter((visit) => fields.trap.value === "" || visit.trap === fields.trap.value)
    .sort(ORDERS[fields.order.value]);
  cards.replaceChildren();
  showMore();
}

const filtersAsText = () => String(new URLSearchParams(new FormData(filters)));

// The address keeps the filters, for a reload or a bookmark.
function keepFilters() {
  history.replaceState({}, "", `#${filtersAsText()}&at=gallery`);
  applyFilters();
}

function followAddress() {
  filters.reset();
  for (const [name, value] of address()) {
    const field = fields.namedItem(name);
    if (field && (!field.options || [...field.options].some((option) => option.value === value))) field.value = value;
  }
  fields.least.value = `${fields.confidence.value}%`;
  // The cards stay as they are while the filters do, with their focus and all that "Show more" added.
  if (filtersAsText() !== applied) applyFilters();
  if (history.state?.closeup === undefined) closeup.close();
  else showCloseup(history.state.closeup);
}

// A close-up is a step in the history, so that Back closes it.
function openCloseup(place) {
  history.replaceState({}, "");
  history.pushState({ closeup: place }, "");
  showCloseup(place);
}

filters.addEventListener("input", keepFilters);
byId("previous").addEventListener("click", () => showCloseup(inCloseup - 1));
byId("next").addEventListener("click", () => showCloseup(inCloseup + 1));
closeup.addEventListener("keydown", ({ key }) => showCloseup(inCloseup + { ArrowLeft: -1, ArrowRight: 1 }[key]));
closeup.addEventListener("click", (event) => event.target === closeup && closeup.close());
closeup.addEventListener("close", () => !closeup.open && history.state?.closeup !== undefined && history.back());
more.addEventListener("click", () => {
  const firstNew = cards.childElementCount;
  showMore();
  cards.children[firstNew].focus({ preventScroll: true });
});
addEventListener("addresschange", followAddress);
addEventListener("beforeprint", () => {
  while (!more.hidden) showMore();
});
filters.hidden = false;
followAddress();
