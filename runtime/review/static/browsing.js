// Going from view to view, into the close look and out of it, and to where a decision leads.

import { changed, followHistory, isOnLook, leaveLook, queryOf, readAddress, setLook, setView, view } from "./address.js";
import { cancelDialogs } from "./dialogs.js";
import * as grid from "./grid.js";
import * as look from "./look.js";
import { showOverview } from "./overview.js";
import { ask, byId, count, counted } from "./page.js";
import { alone, inTurn } from "./turns.js";

const EMPTY = {
  todo: "Nothing is left to review here.",
  audit: "No visit of an audit is left to check here.",
  disputed: "People agree on every visit here.",
  species: "No species is left to verify here.",
  "out-of-season": "No visit that is out of season is left to review here.",
};
export let overview;

const fetchView = (some) => Promise.all([ask(`overview${queryOf(some)}`), ask(`visits${queryOf(some)}`)]);

// The address changes only once the view has come, so that it always is that of the cards.
async function showView(next, { replaces = false, keepsPlace = false } = {}) {
  let page;
  [overview, page] = await fetchView(next);
  setView(next, { replaces });
  showOverview(overview, page.total);
  const onOpen = () => alone(openLook);
  grid.show(page.groups, { groupTitle: groupTitle(), keepsPlace, empty: EMPTY[view.show] ?? "There is no such visit.", onOpen });
  const [previous, following] = byId("pages").children;
  previous.hidden = Number(view.page) < 1;
  following.hidden = !page.has_next;
}

function groupTitle() {
  if (view.show === "species") return (group) => `${count(group.length)} species`;
  return view.order === "alike" ? (group) => counted(group.length, "visit") : null;
}

export const go = (changes, options) => showView(changed(changes), options);
export const goToDecision = (decision) => go({ show: "decision", decision, name: "", trap: "", night: "" });

// Gives the name before or after this one that has visits in this view.
export function neighbour(step) {
  const { names } = overview;
  const here = Math.max(names.findIndex((one) => one.name === view.name), step < 0 ? 0 : -1);
  const around = names.map((_, turn) => names.at((here + step * (turn + 1)) % names.length));
  return around.find((one) => one.name !== view.name && one.shown)?.name;
}

export async function openLook(id = grid.current()?.id, options = {}) {
  if (!id) return;
  await look.show(await ask(`visits/${id}`), options);
  grid.ring(id);
  setLook(id);
}

export async function closeLook() {
  look.close();
  await leaveLook();
}

// Shows the same view as it now is. A close look stays on its visit.
export async function refresh() {
  await showView(view, { replaces: true, keepsPlace: true });
  if (look.isOpen()) await openLook(look.shown.id);
}

// Shows what is left after a naming or a join: the rest of the view, or else the next name.
export async function moveOn() {
  const wasOnPage = look.isOpen() && grid.has(look.shown.id);
  await showView(view, { replaces: true, keepsPlace: true });
  if (!grid.current() && Number(view.page) > 0) await go({}, { replaces: true });
  if (!grid.current() && view.show === "todo" && view.name && neighbour(1)) await go({ name: neighbour(1) });
  if (!look.isOpen()) return;
  if (!wasOnPage || grid.has(look.shown.id)) await openLook(look.shown.id);
  else if (grid.current()) await openLook(grid.current().id, { isUnasked: true });
  else await closeLook();
}

// Goes back to the visits of an undone decision, and selects them. `madeIn` is the view in which it was made, if known.
export async function returnTo({ decision, visits }, madeIn = view) {
  if (!visits.length) return refresh();
  if (look.isOpen() && visits.length > 1) await closeLook();
  await showView(madeIn, { keepsPlace: true });
  if (!visits.every(grid.has)) await goToDecision(decision);
  if (look.isOpen()) await openLook(visits[0]);
  else grid.selectOnly(visits);
}

export async function showAddress() {
  const wanted = readAddress();
  if (look.isOpen() && !isOnLook()) return closeLook();
  if (!location.search) wanted.view.name = (await ask("overview")).names.find((one) => one.todo)?.name ?? "";
  await showView(wanted.view, { replaces: true });
  if (!wanted.visit) return;
  await openLook(wanted.visit).catch(async (error) => {
    await closeLook(); // The visit is gone, so the address should not keep it.
    throw error;
  });
}

followHistory(() => {
  cancelDialogs();
  inTurn(showAddress);
});

// A phone's own way back closes the dialog without asking.
byId("look").addEventListener("close", () => inTurn(() => !look.isOpen() && isOnLook() && leaveLook()));
