// Goes from view to view, into the close look and out of it, and to where a decision leads.

import {
  isOnLookStep,
  leaveLookStep,
  onNavigation,
  queryOf,
  readAddress,
  setLookStep,
  setView,
  view,
  viewWith,
} from "./address.js";
import { getJson } from "./api.js";
import * as look from "./close-look.js";
import { cancelDialogs } from "./dialogs.js";
import { byId } from "./dom.js";
import { counted, formatCount } from "./format.js";
import * as grid from "./grid.js";
import { showOverview } from "./overview.js";
import { enqueue, runIfIdle } from "./tasks.js";

// By the view's `show`.
const EMPTY_TEXTS = {
  todo: "Nothing is left to review here.",
  audit: "No visit of an audit is left to check here.",
  disputed: "People agree on every visit here.",
  species: "No species is left to verify here.",
  "out-of-season": "No visit that is out of season is left to review here.",
};
// The server's counts for the present view.
export let overview;

// Loads a view and shows it. The address changes only once the view has come, so that it always is that of the tiles.
async function showView(next, { replaces = false, keepsCursor = false } = {}) {
  const query = queryOf(next);
  const [newOverview, page] = await Promise.all([getJson(`overview${query}`), getJson(`visits${query}`)]);
  overview = newOverview;
  setView(next, { replaces });
  showOverview(overview, page.total);
  grid.show(page.groups, {
    groupTitle: groupTitleFunction(),
    keepsCursor,
    emptyText: EMPTY_TEXTS[view.show] ?? "There is no such visit.",
    onOpen: () => runIfIdle(openLook),
  });
  document.querySelector("[data-do=previousPage]").hidden = Number(view.page) < 1;
  document.querySelector("[data-do=nextPage]").hidden = !page.has_next;
}

function groupTitleFunction() {
  if (view.show === "species") return (group) => `${formatCount(group.length)} species`;
  if (view.order === "alike") return (group) => counted(group.length, "visit");
  return null;
}

export const goTo = (changes, options) => showView(viewWith(changes), options);
export const goToDecision = (decision) => goTo({ show: "decision", decision, name: "", trap: "", night: "" });

// Returns the next name (`step` 1) or the previous (-1) that has visits in this view. The list wraps around.
export function neighbouringName(step) {
  const names = step > 0 ? overview.names : overview.names.slice().reverse();
  const start = names.findIndex((row) => row.name === view.name) + 1;
  const fromHere = names.slice(start).concat(names.slice(0, start));
  return fromHere.find((row) => row.name !== view.name && row.shown)?.name;
}

export async function openLook(id = grid.visitAtCursor()?.id, options = {}) {
  if (!id) return;
  const visit = await getJson(`visits/${id}`);
  await look.show(visit, options);
  grid.setCursor(id);
  setLookStep(id);
}

export async function closeLook() {
  look.close();
  await leaveLookStep();
}

// Shows the same view as it now is. A close look stays on its visit.
export async function refresh() {
  await showView(view, { replaces: true, keepsCursor: true });
  if (look.isOpen()) await openLook(look.visit.id);
}

// Shows what is left after a naming or a join: the rest of the view, or else the next name.
export async function moveOn() {
  const lookWasOnPage = look.isOpen() && grid.has(look.visit.id);
  await showView(view, { replaces: true, keepsCursor: true });
  if (grid.isEmpty() && Number(view.page) > 0) await goTo({ page: "0" }, { replaces: true });
  if (grid.isEmpty() && view.show === "todo" && view.name) {
    const nextName = neighbouringName(1);
    if (nextName) await goTo({ name: nextName });
  }
  if (!look.isOpen()) return;
  if (!lookWasOnPage || grid.has(look.visit.id)) await openLook(look.visit.id);
  else if (grid.isEmpty()) await closeLook();
  else await openLook(grid.visitAtCursor().id, { isUnasked: true });
}

// Goes back to the visits of an undone decision, and selects them. `earlierView` is the one in which it was made.
export async function returnToUndone({ decision, visits }, earlierView = view) {
  if (!visits.length) return refresh();
  if (look.isOpen() && visits.length > 1) await closeLook();
  await showView(earlierView, { keepsCursor: true });
  if (!visits.every(grid.has)) await goToDecision(decision);
  if (look.isOpen()) await openLook(visits[0]);
  else grid.selectOnly(visits);
}

// Shows what the address asks for. An empty one asks for the first name that has visits to review.
export async function showAddress() {
  const wanted = readAddress();
  if (look.isOpen() && !isOnLookStep()) return closeLook();
  if (!location.search) {
    const { names } = await getJson("overview");
    wanted.view.name = names.find((row) => row.todo)?.name ?? "";
  }
  await showView(wanted.view, { replaces: true });
  if (!wanted.visit) return;
  try {
    await openLook(wanted.visit);
  } catch (error) {
    await closeLook(); // The visit is gone, so the address should not keep it.
    throw error;
  }
}

onNavigation(() => {
  cancelDialogs();
  enqueue(showAddress);
});

// A phone's own way back closes the dialog without asking.
byId("look").addEventListener("close", () => {
  enqueue(async () => {
    if (!look.isOpen() && isOnLookStep()) await leaveLookStep();
  });
});
