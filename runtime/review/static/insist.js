// The second step for a name that is on no checklist and in no model.

import { answer, awaitAnswer } from "./dialogs.js";
import { byId, element, nameOf } from "./page.js";

const dialog = byId("insist");

// Gives the changes with which to ask again, or null if the reviewer goes back.
// No button has the keyboard at first, so that a second Enter neither stores a typo nor takes another species.
export function askToInsist(question) {
  const { rank, looks_scientific: looksScientific, near_matches: nearMatches } = question;
  const doubt = looksScientific ? "" : " It does not look like a scientific name.";
  byId("stored").replaceChildren(`It would be stored as the ${rank} `, nameOf(question), doubt && ".", doubt);
  byId("meant").hidden = !nearMatches.length;
  byId("near").replaceChildren(...nearMatches.map(nearMatch));
  return awaitAnswer(dialog);
}

function nearMatch(one, place) {
  const button = element("button", { onclick: () => answer(dialog, { name: one.name }) }, element("kbd", {}, place + 1));
  button.append(nameOf(one), element("small", {}, [one.matched, one.rank].filter(Boolean).join(" · ")));
  button.setAttribute("aria-keyshortcuts", place + 1);
  return element("li", {}, button);
}

byId("store").onclick = () => answer(dialog, { insist: true });
