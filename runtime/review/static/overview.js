// Draws what surrounds the grid: the header, the title, the sidebar of names and the filters.

import { queryOf, view, viewWith } from "./address.js";
import { byId, element, replaceKeepingFocus, withKey } from "./dom.js";
import { counted, formatCount, formatNight, nameElement } from "./format.js";

// By the view's `show`.
const TITLES = {
  species: "Unverified species",
  "out-of-season": "Out of season",
  audit: "Audit sample",
  decision: "One decision",
};
const HINT = "Select visits, and confirm or rename them.";
const HINT_WITHOUT_MODEL = "Select a group that looks alike, and name it.";
const fields = byId("view").elements;
const sumOf = (rows, key) => rows.reduce((total, row) => total + row[key], 0);

// `total` is the number of the view's visits, on all its pages.
export function showOverview(overview, total) {
  // In the list to review, a finished name stays, with a tick.
  const rows = overview.names.filter((row) => row.shown || view.show === "todo" || row.name === view.name);
  showHeader(overview);
  showModelControls(overview.has_model);
  showTitle(rows, total);
  showSidebar(rows);
  showFilters(overview, rows);
}

function showHeader(overview) {
  const done = sumOf(overview.names, "done");
  const all = done + sumOf(overview.names, "todo");
  byId("database").textContent = overview.database;
  document.title = `${view.name || "Review"} · ${overview.database}`;
  const [bar, caption] = byId("progress").children;
  bar.value = all ? done / all : 0;
  caption.textContent = `${formatCount(done)} of ${formatCount(all)} reviewed`;
  byId("unverified").textContent = `Species (${formatCount(overview.unverified_species)})`;
  byId("unseasonal").textContent = `Out of season (${formatCount(overview.out_of_season)})`;
  byId("unseasonal").hidden = !overview.out_of_season;
}

// Without a model there is no name to confirm, doubt or audit. There are only groups to name.
function showModelControls(hasModel) {
  for (const control of document.querySelectorAll("[data-model]")) control.hidden = !hasModel;
  byId("status").firstChild.textContent ||= hasModel ? HINT : HINT_WITHOUT_MODEL;
  for (const button of document.querySelectorAll("[data-do=rename]")) {
    button.firstChild.textContent = hasModel ? "Rename" : "Name";
    button.classList.toggle("primary", !hasModel);
  }
}

function showTitle(rows, total) {
  const name = view.name || TITLES[view.show] || "All names";
  const rank = rows.find((row) => row.name === view.name)?.rank;
  const amount = view.show === "species" ? `${formatCount(total)} to verify` : counted(total, "visit");
  byId("title").replaceChildren(nameElement({ name, rank }), element("small", {}, amount));
  byId("leave").hidden = view.show !== "decision" && view.show !== "done";
  byId("finished").hidden = view.show !== "todo" || total > 0;
}

function showSidebar(rows) {
  const allNames = { name: "", shown: sumOf(rows, "shown") };
  replaceKeepingFocus(byId("names"), [allNames, ...rows].map(sidebarRow));
  scrollToCurrentName();
}

function sidebarRow({ name, rank, shown }) {
  const isFinished = !shown && view.show === "todo";
  const count = isFinished ? element("b", { className: "finished" }, "✓") : element("b", {}, formatCount(shown));
  const link = element("a", { href: queryOf(viewWith({ name })), ariaCurrent: name === view.name });
  link.append(nameElement({ name: name || "All names", rank }), count);
  return element("li", {}, withKey(name, link));
}

// Scrolls the sidebar alone, where scrollIntoView would move the tiles too. A row on each side stays in sight.
function scrollToCurrentName() {
  const sidebar = byId("names").parentElement;
  const row = sidebar.querySelector("[aria-current=true]");
  if (!row) return;
  const leastScroll = row.offsetTop + 2 * row.offsetHeight - sidebar.clientHeight;
  const mostScroll = row.offsetTop - row.offsetHeight;
  sidebar.scrollTop = Math.min(Math.max(sidebar.scrollTop, leastScroll), mostScroll);
}

function showFilters({ traps, nights }, rows) {
  const nameOptions = rows.map((row) => [row.name, `${row.name} (${row.shown})`]);
  const trapOptions = traps.map((trap) => [trap, trap]);
  const nightOptions = nights.map((night) => [night, formatNight(night)]);
  setOptions("name", "All names", nameOptions);
  setOptions("trap", "All traps", trapOptions);
  setOptions("night", "All nights", nightOptions);
  fields.trap.hidden = traps.length < 2 && !view.trap;
  fields.night.hidden = nights.length < 2 && !view.night && !view.trap;
  fields.order.hidden = view.show === "species";
  for (const field of fields) field.value = view[field.name];
}

// Fills a filter with [value, text] pairs. The value in force is always among them, even where it leaves no visit.
function setOptions(key, textForAll, pairs) {
  const texts = new Map([["", textForAll], ...pairs]);
  if (!texts.has(view[key])) texts.set(view[key], view[key]);
  fields[key].replaceChildren(...Array.from(texts, ([value, text]) => element("option", { value }, text)));
}
