// The cards, which of them are selected, and the one that has the ring. Only a selected card is ever decided.

import { byId, chanceOf, count, element, keyed, nameOf, nightOf, redraw, seasonFlag } from "./page.js";

const LEAST_CARD_WIDTH = 145;
const selected = new Set();
let visits = [];
let cards = [];
let groupOf = [];
let cursor = 0;

export const current = () => visits[cursor];
export const chosen = () => visits.filter((visit) => selected.has(visit.id));
const placeOf = (id) => visits.findIndex((visit) => visit.id === id);
export const has = (id) => placeOf(id) >= 0;

// Cards that are still there stay selected. Without `groupTitle`, groups have no headings.
export function show(groups, { groupTitle, keepsPlace, empty, onOpen }) {
  const ringed = current()?.id;
  const earlier = visits.slice(0, cursor);
  visits = groups.flat();
  groupOf = groups.flatMap((group) => group.map(() => group));
  cards = visits.map((visit, place) => card(visit, place, onOpen));
  for (const id of selected) if (!has(id)) selected.delete(id);
  if (!keepsPlace) cursor = 0;
  else if (has(ringed)) cursor = placeOf(ringed);
  else cursor = Math.max(0, Math.min(earlier.filter((visit) => has(visit.id)).length, visits.length - 1));
  const waiting = [...cards];
  const sections = groups.map((group) => {
    const list = element("div", { className: "cards", role: "listbox", ariaMultiSelectable: "true", ariaLabel: "Visits" });
    list.append(...waiting.splice(0, group.length));
    const section = element("section", {}, groupTitle ? heading(group, groupTitle(group)) : "", list);
    section.style.setProperty("--count", group.length);
    return section;
  });
  redraw(byId("groups"), sections.length ? sections : [element("p", { className: "notice" }, empty)]);
  paint();
  if (!keepsPlace) scrollTo(0, 0);
  else if (!has(ringed)) scrollToRing();
}

function heading(group, title) {
  const button = element("button", { className: "group", tabIndex: -1 }, element("span", {}, title), element("u", {}, "Select"));
  button.onclick = () => {
    cursor = placeOf(group[0].id);
    toggle(group);
    cards[cursor].focus({ preventScroll: true });
  };
  return button;
}

function card(visit, place, onOpen) {
  const line = (left, right) => element("small", {}, element("span", {}, left), right);
  const magnifier = element("span", { className: "magnifier", title: "Close look", ariaHidden: "true" });
  const made = element(
    "div",
    { className: `card${visit.person ? " verified" : ""}`, role: "option", ondblclick: onOpen },
    element("img", { src: visit.picture, alt: "", loading: "lazy", draggable: false }),
    nameOf(visit),
    line(nightOf(visit), ""),
    line(visit.trap, element("time", { title: "Arrival" }, visit.arrival?.slice(11, 16) ?? "")),
    visit.person ? line(element("b", {}, `${visit.disputed ? "Disputed:" : "✓"} ${visit.person}`), "") : "",
    // In the species queue a card stands for all of its species' visits.
    visit.visits ? line(`best of ${count(visit.visits)}`, "") : "",
    seasonFlag(visit),
    visit.confidence === null ? "" : element("span", { className: "chance" }, chanceOf(visit.confidence)),
    magnifier,
  );
  Object.assign(made.dataset, { visit: visit.id, repeats: "" });
  made.onclick = (event) => {
    const from = cursor;
    cursor = place;
    if (event.target === magnifier) onOpen();
    else if (event.shiftKey) selectBetween(from, place);
    else toggle([visit]);
  };
  return keyed(visit.id, made);
}

function toggle(some) {
  const isAll = some.every((visit) => selected.has(visit.id));
  for (const visit of some) selected[isAll ? "delete" : "add"](visit.id);
  paint();
}

export function toggleCurrent() {
  toggle(visits.slice(cursor, cursor + 1));
  scrollToRing();
}

export const toggleGroup = () => toggle(groupOf[cursor] ?? []);
export const toggleAll = () => toggle(visits);
export const clear = () => toggle(chosen());

export function deselect(ids) {
  for (const id of ids) selected.delete(id);
  paint();
}

// Selects these and no others, and goes to the first of them.
export function selectOnly(ids) {
  selected.clear();
  for (const id of ids.filter(has)) selected.add(id);
  ring(chosen()[0]?.id);
}

export function ring(id) {
  if (has(id)) cursor = placeOf(id);
  paint();
  scrollToRing();
}

function selectBetween(from, to) {
  for (const visit of visits.slice(Math.min(from, to), Math.max(from, to) + 1)) selected.add(visit.id);
  paint();
}

// Says whether the middle of each one's picture is on the screen, and not behind the buttons.
export function areInSight(some) {
  const bottom = Math.min(innerHeight, document.querySelector("footer").getBoundingClientRect().top);
  return some.every(({ id }) => {
    const picture = cards[placeOf(id)].firstChild.getBoundingClientRect();
    const middle = picture.top + picture.height / 2;
    return middle > 0 && middle < bottom;
  });
}

export const beside = (step) => visits[cursor + step];

export function move(direction, selecting) {
  const from = cursor;
  const step = direction === "Left" || direction === "Up" ? -1 : 1;
  const to = direction === "Left" || direction === "Right" ? from + step : inNextRow(from, step);
  if (!cards[to]) return;
  if (selecting) selectBetween(from, to);
  ring(visits[to].id);
  cards[to].focus({ preventScroll: true });
}

function inNextRow(from, step) {
  let place = from;
  while (cards[place] && cards[place].offsetTop === cards[from].offsetTop) place += step;
  const row = cards.filter((other) => other.offsetTop === cards[place]?.offsetTop);
  return cards.indexOf(row.findLast((other) => other.offsetLeft <= cards[from].offsetLeft));
}

const scrollToRing = () => cards[cursor]?.scrollIntoView({ block: "nearest" });

function paint() {
  cards.forEach((made, place) => {
    made.ariaSelected = selected.has(visits[place].id);
    made.tabIndex = place === cursor ? 0 : -1;
  });
  byId("selected").firstChild.textContent = selected.size ? `${selected.size} selected` : "Select all";
  for (const button of document.querySelectorAll("[data-needs]")) button.ariaDisabled = selected.size < button.dataset.needs;
}

// Small groups share a row. For that the style sheet needs the number of columns.
function countColumns() {
  const columns = Math.max(2, Math.floor(byId("groups").clientWidth / LEAST_CARD_WIDTH));
  byId("groups").style.setProperty("--columns", columns);
}

addEventListener("resize", countColumns);
countColumns();

// The ring gets the keyboard only from another card, or when nothing has it.
byId("groups").addEventListener("idle", () => {
  const holder = document.activeElement;
  const isFree = holder === document.body || holder.matches(".card") || !holder.getClientRects().length;
  if (isFree && !document.querySelector("dialog[open]")) cards[cursor]?.focus({ preventScroll: true });
});
