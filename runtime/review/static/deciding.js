// Whom a decision is for: the visit in the close look, or else the selected cards. Each must be in sight when it is sent.

import { askYes } from "./dialogs.js";
import * as grid from "./grid.js";
import * as look from "./look.js";
import { count, counted } from "./page.js";
import { askName } from "./rename.js";
import { decide } from "./sending.js";
import { askWhereToSplit } from "./split.js";
import { say } from "./turns.js";

const NONE_SELECTED = "Select a visit first, with a click or Space.";

const subjects = () => (look.isOpen() ? [look.subject()] : grid.chosen());
const idsOf = (visits) => visits.map((visit) => visit.id);
const naming = (name, visits) => ({ do: "name", name, visits: visits.map((visit) => visit.shown) });

// Gives the subjects, or none if the person has not seen them. Where the grid hides some, a dialog shows them all first.
async function seenSubjects(questionFor) {
  const visits = subjects();
  if (look.isOpen()) return look.isSeen() ? visits : [];
  if (!visits.length) say(NONE_SELECTED, true);
  if (grid.areInSight(visits)) return visits;
  const question = { text: "Some were out of sight, so here they all are.", isExpected: true, ...questionFor(visits) };
  const leftOut = new Set();
  if (!(await askYes(question, visits, leftOut))) return [];
  grid.deselect(leftOut);
  return subjects();
}

function tally(visits) {
  const names = [...new Set(visits.map((visit) => visit.name))];
  return names.length > 1 ? `under their ${count(names.length)} names` : `as ${names[0]}`;
}

export async function confirm() {
  const visits = await seenSubjects((some) => ({ title: `Confirm ${counted(some.length, "visit")} ${tally(some)}?`, yes: "Confirm" }));
  if (visits.length) await decide(naming(null, visits));
}

export async function name(text) {
  const visits = await seenSubjects((some) => ({ title: `Call ${counted(some.length, "visit")} “${text}”?`, yes: text }));
  if (visits.length) await decide(naming(text, visits));
}

export async function join() {
  if (grid.chosen().length < 2) return say("Select at least two visits to join.", true);
  const visits = await seenSubjects((some) => ({ title: `Are these ${count(some.length)} visits one insect?`, yes: "Join them" }));
  if (visits.length) await decide({ do: "join", visits: idsOf(visits) }, visits);
}

// Its dialog shows the subjects. It comes back with what was typed until a name is stored, while they stay the same.
export async function rename() {
  if (!subjects().length) return say(NONE_SELECTED, true);
  let typed = "";
  let refusal;
  for (;;) {
    const leftOut = new Set();
    const given = await askName(subjects(), { typed, refusal, leftOut });
    if (!given) return;
    grid.deselect(leftOut);
    const visits = subjects();
    if (!visits.length) return say(NONE_SELECTED, true);
    const outcome = await decide(naming(given.name, visits));
    if (outcome.isStored || String(idsOf(subjects())) !== String(idsOf(visits))) return;
    typed = given.typed;
    refusal = outcome.refusal;
  }
}

// R must always open the dialog, or the letters of the name that follows would count as commands.
export function renameByKey() {
  if (!subjects().length) grid.toggleCurrent();
  return rename();
}

export async function split() {
  const visit = look.shown;
  if (visit.frames < 2) return say("It was seen in one frame only, so it cannot be split.", true);
  const frame = await askWhereToSplit(visit);
  if (frame) await decide({ do: "split", visit: visit.id, frame });
}
