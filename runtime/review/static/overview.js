// The header, the sidebar and the filters.

import { changed, queryOf, view } from "./address.js";
import { byId, count, counted, element, keyed, nameOf, nightOf, redraw } from "./page.js";

const TITLES = { species: "Unverified species", "out-of-season": "Out of season", audit: "Audit sample", decision: "One decision" };
const HINT = "Select visits, and confirm or rename them.";
const HINT_WITHOUT_MODEL = "Select a group that looks alike, and name it.";
const fields = byId("view").elements;
const sum = (names, key) => names.reduce((all, one) => all + one[key], 0);

export function showOverview(overview, total) {
  // In the list to review, a finished name stays, with a tick.
  const listed = overview.names.filter((one) => one.shown || view.show === "todo" || one.name === view.name);
  showHeader(overview);
  const rank = listed.find((one) => one.name === view.name)?.rank;
  const amount = view.show === "species" ? `${count(total)} to verify` : counted(total, "visit");
  byId("title").replaceChildren(nameOf({ name: view.name || (TITLES[view.show] ?? "All names"), rank }), element("small", {}, amount));
  byId("leave").hidden = !["decision", "done"].includes(view.show);
  byId("finished").hidden = view.show !== "todo" || total > 0;
  redraw(byId("names"), [{ name: "", shown: sum(listed, "shown") }, ...listed].map(nameRow));
  showCurrentName();
  fill("name", "All names", listed.map((one) => [one.name, `${one.name} (${one.shown})`]));
  fill("trap", "All traps", overview.traps.map((trap) => [trap, trap]));
  fill("night", "All nights", overview.nights.map((night) => [night, nightOf({ night })]));
  fields.trap.hidden = overview.traps.length < 2 && !view.trap;
  fields.night.hidden = overview.nights.length < 2 && !view.night && !view.trap;
  fields.order.hidden = view.show === "species";
  for (const field of fields) field.value = view[field.name];
}

function showHeader(overview) {
  const done = sum(overview.names, "done");
  const all = done + sum(overview.names, "todo");
  byId("database").textContent = overview.database;
  document.title = `${view.name || "Review"} · ${overview.database}`;
  byId("progress").firstChild.value = all && done / all;
  byId("progress").lastChild.textContent = `${count(done)} of ${count(all)} reviewed`;
  byId("unverified").textContent = `Species (${count(overview.unverified_species)})`;
  byId("unseasonal").textContent = `Out of season (${count(overview.out_of_season)})`;
  byId("unseasonal").hidden = !overview.out_of_season;
  // Without a model there is no name to confirm, doubt or audit. There are only groups to name.
  for (const part of document.querySelectorAll("[data-model]")) part.hidden = !overview.has_model;
  byId("status").firstChild.textContent ||= overview.has_model ? HINT : HINT_WITHOUT_MODEL;
  for (const button of document.querySelectorAll("[data-do=rename]")) {
    button.firstChild.textContent = overview.has_model ? "Rename" : "Name";
    button.classList.toggle("primary", !overview.has_model);
  }
}

// A filter that is in force is always among the options, even where it leaves no visit.
function fill(key, anything, pairs) {
  const options = new Map([["", anything], ...pairs]);
  if (!options.has(view[key])) options.set(view[key], view[key]);
  fields[key].replaceChildren(...[...options].map(([value, text]) => element("option", { value }, text)));
}

function nameRow({ name, rank, shown }) {
  const isFinished = !shown && view.show === "todo";
  const link = element("a", { href: queryOf(changed({ name })), ariaCurrent: name === view.name });
  link.append(nameOf({ name: name || "All names", rank }), element("b", { className: isFinished ? "finished" : "" }, isFinished ? "✓" : count(shown)));
  return element("li", {}, keyed(name, link));
}

// This scrolls the sidebar alone, where scrollIntoView would move the cards too.
function showCurrentName() {
  const sidebar = byId("names").parentElement;
  const row = sidebar.querySelector("[aria-current=true]");
  if (!row) return;
  const lowest = row.offsetTop + 2 * row.offsetHeight - sidebar.clientHeight;
  sidebar.scrollTop = Math.min(Math.max(sidebar.scrollTop, lowest), row.offsetTop - row.offsetHeight);
}
