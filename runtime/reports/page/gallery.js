"use strict";

// Cards are made a page at a time, since a phone cannot hold a season of pictures in its document.
const PAGE = 60;
const ORDERS = {
  arrival: () => 0,
  surest: (a, b) => b.percent - a.percent,
  doubtful: (a, b) => a.percent - b.percent,
};

const byId = (id) => document.getElementById(id);
const names = JSON.parse(byId("names").textContent);
const visits = JSON.parse(byId("records").textContent);
const [filters, cards, more, closeup] = ["filters", "cards", "more", "closeup"].map(byId);
const fields = filters.elements;
let chosen = [];

// Names reach the document as text only, never as markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function card(visit) {
  const day = fields.night.length > 2 ? visit.day.replace(/ \d+$/, "") : "";
  const when = visit.time ? `${day} ${visit.time.slice(0, 5)}` : `visit ${visit.id}`;
  return element(
    "button",
    { className: "card", onclick: () => showCloseup(visit) },
    element("img", { src: visit.crop, alt: "" }),
    element("span", { className: visit.named ? "name" : "name unknown" }, names[visit.species]),
    element("small", {}, element("span", {}, when), element("b", {}, visit.named ? `${visit.percent}%` : "")),
  );
}

function showCloseup(visit) {
  const facts = {
    Visit: String(visit.id),
    Trap: visit.trap,
    Arrived: visit.time && `${visit.day}, ${visit.time}`,
    Stayed: [visit.stay, `${visit.frames} ${visit.frames === 1 ? "frame" : "frames"}`].filter(Boolean).join(", "),
    Length: visit.mm && `${visit.mm} mm`,
    Candidates: visit.top.map(([name, percent]) => `${name} ${percent}%`).join("\n"),
    Picture: visit.file,
  };
  const rows = Object.entries(facts).filter(([, value]) => value);
  closeup.querySelector("img").src = visit.crop;
  closeup.querySelector("h3").textContent = names[visit.species];
  closeup
    .querySelector("dl")
    .replaceChildren(...rows.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]));
  closeup.showModal();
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
  chosen = visits
    .filter((visit) => species === "" || visit.species === Number(species))
    .filter((visit) => (night === "" || visit.night === night) && visit.percent >= least)
    .filter((visit) => fields.trap.value === "" || visit.trap === fields.trap.value)
    .sort(ORDERS[fields.order.value]);
  cards.replaceChildren();
  showMore();
}

for (const link of document.querySelectorAll("[data-species]")) {
  link.addEventListener("click", () => {
    filters.reset();
    fields.species.value = link.dataset.species;
    applyFilters();
  });
}
filters.addEventListener("input", applyFilters);
more.addEventListener("click", showMore);
closeup.addEventListener("click", (event) => event.target === closeup && closeup.close());
filters.hidden = false;
applyFilters();
