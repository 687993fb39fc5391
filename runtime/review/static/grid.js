// The grid of visit tiles, its selection, and its cursor, which is drawn as a ring.
// Only a selected tile is ever decided.

import { byId, element, replaceKeepingFocus } from "./dom.js";
import { makeTile } from "./tile.js";

const LEAST_TILE_WIDTH = 145;
const selectedIds = new Set();
let groups = [];
// The page's visits, and the element of each. `cursor` is an index into both.
let visits = [];
let tiles = [];
let cursor = 0;

const indexOf = (id) => visits.findIndex((visit) => visit.id === id);
export const has = (id) => indexOf(id) >= 0;
export const isEmpty = () => visits.length === 0;
export const visitAtCursor = (offset = 0) => visits[cursor + offset];
export const selectedVisits = () => visits.filter((visit) => selectedIds.has(visit.id));

// Shows groups of visits. Those that were selected stay so. Without `groupTitle`, groups have no headings.
// With `keepsCursor`, the cursor stays on its visit, or goes to the one that has taken its place.
export function show(newGroups, { groupTitle, keepsCursor, emptyText, onOpen }) {
  const cursorId = visitAtCursor()?.id;
  const beforeCursor = visits.slice(0, cursor);
  groups = newGroups;
  visits = groups.flat();
  tiles = visits.map((visit, index) => clickableTile(visit, index, onOpen));
  for (const id of selectedIds) {
    if (!has(id)) selectedIds.delete(id);
  }

  if (!keepsCursor) {
    cursor = 0;
  } else if (has(cursorId)) {
    cursor = indexOf(cursorId);
  } else {
    const stillBefore = beforeCursor.filter((visit) => has(visit.id)).length;
    cursor = Math.max(0, Math.min(stillBefore, visits.length - 1));
  }

  const sections = groups.map((group) => groupSection(group, groupTitle));
  if (!sections.length) sections.push(element("p", { className: "notice" }, emptyText));
  replaceKeepingFocus(byId("groups"), sections);
  showSelection();
  if (!keepsCursor) scrollTo(0, 0);
  else if (!has(cursorId)) scrollToCursor();
}

function groupSection(group, groupTitle) {
  const start = indexOf(group[0].id);
  const list = element("div", {
    className: "tiles",
    role: "listbox",
    ariaMultiSelectable: "true",
    ariaLabel: "Visits",
  });
  list.append(...tiles.slice(start, start + group.length));
  const section = element("section", {}, list);
  if (groupTitle) section.prepend(groupHeading(group, groupTitle(group)));
  section.style.setProperty("--count", group.length);
  return section;
}

function groupHeading(group, title) {
  const button = element("button", { className: "group", tabIndex: -1 });
  button.append(element("span", {}, title), element("u", {}, "Select"));
  button.onclick = () => {
    cursor = indexOf(group[0].id);
    toggle(group);
    tiles[cursor].focus({ preventScroll: true });
  };
  return button;
}

function clickableTile(visit, index, onOpen) {
  const tile = makeTile(visit);
  tile.ondblclick = onOpen;
  tile.onclick = (event) => {
    const from = cursor;
    cursor = index;
    if (event.target.matches(".magnifier")) onOpen();
    else if (event.shiftKey) selectRange(from, index);
    else toggle([visit]);
  };
  return tile;
}

// Selects these visits, or deselects them if all are selected.
function toggle(someVisits) {
  const areAllSelected = someVisits.every((visit) => selectedIds.has(visit.id));
  for (const visit of someVisits) {
    if (areAllSelected) selectedIds.delete(visit.id);
    else selectedIds.add(visit.id);
  }
  showSelection();
}

export function toggleAtCursor() {
  toggle(visits.slice(cursor, cursor + 1));
  scrollToCursor();
}

export const toggleGroup = () => toggle(groups.find((group) => group.includes(visitAtCursor())) ?? []);
export const toggleAll = () => toggle(visits);

export function deselectAll() {
  selectedIds.clear();
  showSelection();
}

export function deselect(ids) {
  for (const id of ids) selectedIds.delete(id);
  showSelection();
}

// Selects these visits and no others, and puts the cursor on the first of them.
export function selectOnly(ids) {
  selectedIds.clear();
  for (const id of ids.filter(has)) selectedIds.add(id);
  setCursor(selectedVisits()[0]?.id);
}

function selectRange(from, to) {
  for (const visit of visits.slice(Math.min(from, to), Math.max(from, to) + 1)) selectedIds.add(visit.id);
  showSelection();
}

// Puts the cursor on a visit, if that is on the page.
export function setCursor(id) {
  if (has(id)) cursor = indexOf(id);
  showSelection();
  scrollToCursor();
}

// Moves the cursor by an arrow key. With `selects`, it selects the tiles on the way.
export function moveCursor(key, { selects }) {
  const step = key === "ArrowLeft" || key === "ArrowUp" ? -1 : 1;
  const isSideways = key === "ArrowLeft" || key === "ArrowRight";
  const to = isSideways ? cursor + step : indexInNextRow(cursor, step);
  if (!tiles[to]) return;
  if (selects) selectRange(cursor, to);
  setCursor(visits[to].id);
  tiles[to].focus({ preventScroll: true });
}

// Returns the index of the tile below (`step` 1) or above (-1) another, or -1 if there is none.
function indexInNextRow(from, step) {
  let index = from;
  while (tiles[index] && tiles[index].offsetTop === tiles[from].offsetTop) index += step;
  const row = tiles.filter((tile) => tile.offsetTop === tiles[index]?.offsetTop);
  return tiles.indexOf(row.findLast((tile) => tile.offsetLeft <= tiles[from].offsetLeft));
}

const scrollToCursor = () => tiles[cursor]?.scrollIntoView({ block: "nearest" });

// Says whether the middle of each visit's picture is on the screen, and not behind the buttons.
export function areInSight(someVisits) {
  const bottom = Math.min(innerHeight, document.querySelector("footer").getBoundingClientRect().top);
  return someVisits.every(({ id }) => {
    const picture = tiles[indexOf(id)].querySelector("img").getBoundingClientRect();
    const middle = picture.top + picture.height / 2;
    return middle > 0 && middle < bottom;
  });
}

// Draws the selection and the cursor, and enables the buttons that have as many visits as they need.
function showSelection() {
  tiles.forEach((tile, index) => {
    tile.ariaSelected = selectedIds.has(visits[index].id);
    tile.tabIndex = index === cursor ? 0 : -1;
  });
  byId("selected").firstChild.textContent = selectedIds.size ? `${selectedIds.size} selected` : "Select all";
  for (const button of document.querySelectorAll("[data-needs]")) {
    button.ariaDisabled = selectedIds.size < Number(button.dataset.needs);
  }
}

// Tells the style sheet the number of columns, which it needs to let small groups share a row.
function updateColumns() {
  const columns = Math.max(2, Math.floor(byId("groups").clientWidth / LEAST_TILE_WIDTH));
  byId("groups").style.setProperty("--columns", columns);
}

addEventListener("resize", updateColumns);
updateColumns();

// The cursor's tile takes the focus only from another tile, or when nothing visible has it.
byId("groups").addEventListener("idle", () => {
  const focused = document.activeElement;
  const isFocusFree = focused === document.body || focused.matches(".tile") || !focused.getClientRects().length;
  if (isFocusFree && !document.querySelector("dialog[open]")) tiles[cursor]?.focus({ preventScroll: true });
});
