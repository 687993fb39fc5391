// The dialog for a name that is on no checklist and in no model.

import { answer, awaitAnswer } from "./dialogs.js";
import { byId, element } from "./dom.js";
import { joinKnown, nameElement } from "./format.js";

const dialog = byId("insist");

// Resolves to the changes with which to send the request again, or to null if the reviewer goes back.
// No button has the focus at first, so that a second Enter neither stores a typo nor takes another species.
export function askToInsist(question) {
  byId("stored").replaceChildren(`It would be stored as the ${question.rank} `, nameElement(question));
  if (!question.looks_scientific) byId("stored").append(". It does not look like a scientific name.");
  byId("meant").hidden = !question.near_matches.length;
  byId("near").replaceChildren(...question.near_matches.map(nearMatchRow));
  return awaitAnswer(dialog);
}

function nearMatchRow(match, index) {
  const key = index + 1;
  const button = element("button", { onclick: () => answer(dialog, { name: match.name }) });
  button.append(element("kbd", {}, key), nameElement(match));
  button.append(element("small", {}, joinKnown([match.matched, match.rank], " · ")));
  button.setAttribute("aria-keyshortcuts", key);
  return element("li", {}, button);
}

byId("store").onclick = () => answer(dialog, { insist: true });
