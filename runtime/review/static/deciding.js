// The commands that decide: confirm, name, join and split.
// Their targets are the visit in the close look, or else the selected tiles. Each must be in sight when it is sent.

import * as look from "./close-look.js";
import { askYesOrNo } from "./dialogs.js";
import { counted, formatCount } from "./format.js";
import * as grid from "./grid.js";
import { askName } from "./rename.js";
import { decide } from "./sending.js";
import { askWhereToSplit } from "./split.js";
import { showWarning } from "./tasks.js";

const NONE_SELECTED = "Select a visit first, with a click or Space.";

const targets = () => (look.isOpen() ? [look.asTarget()] : grid.selectedVisits());
const idsOf = (visits) => visits.map((visit) => visit.id);
// A `name` of null confirms the names that were shown.
const namingRequest = (name, visits) => ({ do: "name", name, visits: visits.map((visit) => visit.shown) });

// Returns the targets, or none if the person has not seen them. If the grid hides some, a dialog shows them first.
// That dialog's title is `titleFor(visits)`, and its button says `yes`.
async function seenTargets(titleFor, yes) {
  const visits = targets();
  if (look.isOpen()) return look.hasBeenSeen() ? visits : [];
  if (!visits.length) showWarning(NONE_SELECTED);
  if (grid.areInSight(visits)) return visits;
  const question = {
    title: titleFor(visits),
    text: "Some were out of sight, so here they all are.",
    yes,
    isYesExpected: true,
  };
  const leftOut = new Set();
  const isAgreed = await askYesOrNo(question, visits, leftOut);
  if (!isAgreed) return [];
  grid.deselect(leftOut);
  return targets();
}

function confirmTitle(visits) {
  const names = new Set(visits.map((visit) => visit.name));
  const how = names.size > 1 ? `under their ${formatCount(names.size)} names` : `as ${visits[0].name}`;
  return `Confirm ${counted(visits.length, "visit")} ${how}?`;
}

export async function confirm() {
  const visits = await seenTargets(confirmTitle, "Confirm");
  if (visits.length) await decide(namingRequest(null, visits));
}

export async function nameAs(name) {
  const title = (visits) => `Call ${counted(visits.length, "visit")} “${name}”?`;
  const visits = await seenTargets(title, name);
  if (visits.length) await decide(namingRequest(name, visits));
}

export async function join() {
  if (grid.selectedVisits().length < 2) return showWarning("Select at least two visits to join.");
  const title = (visits) => `Are these ${formatCount(visits.length)} visits one insect?`;
  const visits = await seenTargets(title, "Join them");
  if (visits.length) await decide({ do: "join", visits: idsOf(visits) }, visits);
}

// Asks for a name, in a dialog that shows the targets. After a refusal it asks again, with what was typed.
export async function rename() {
  if (!targets().length) return showWarning(NONE_SELECTED);
  let typed = "";
  let refusal;
  while (true) {
    const leftOut = new Set();
    const choice = await askName(targets(), { typed, refusal, leftOut });
    if (!choice) return;
    grid.deselect(leftOut);
    const visits = targets();
    if (!visits.length) return showWarning(NONE_SELECTED);
    const outcome = await decide(namingRequest(choice.name, visits));
    const haveTargetsChanged = idsOf(targets()).join() !== idsOf(visits).join();
    if (outcome.isStored || haveTargetsChanged) return;
    typed = choice.typed;
    refusal = outcome.refusal;
  }
}

// R must always open the dialog, or the letters of the name that follows would count as commands.
export function renameByKey() {
  if (!targets().length) grid.toggleAtCursor();
  return rename();
}

export async function split() {
  const visit = look.visit;
  if (visit.frames < 2) return showWarning("It was seen in one frame only, so it cannot be split.");
  const frame = await askWhereToSplit(visit);
  if (frame) await decide({ do: "split", visit: visit.id, frame });
}
