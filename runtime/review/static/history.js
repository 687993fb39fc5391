// The dialog of the latest decisions. Each leads to its visits, and can be undone.

import { getJson } from "./api.js";
import { goToDecision } from "./browsing.js";
import { answer, awaitAnswer } from "./dialogs.js";
import { byId, element } from "./dom.js";
import { formatCount, joinKnown } from "./format.js";
import { decide } from "./sending.js";

const dialog = byId("history");

export async function showHistory() {
  const decisions = await getJson("history");
  const rows = decisions.map(decisionRow);
  if (!rows.length) rows.push(element("li", {}, "None yet."));
  dialog.querySelector("ol").replaceChildren(...rows);
  const action = await awaitAnswer(dialog);
  if (action) await action();
}

function decisionRow({ uid, person, time, what, visits, pictures }) {
  const when = time && new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });
  const strip = element("span", { className: "strip" });
  for (const src of pictures) strip.append(element("img", { src, alt: "", loading: "lazy" }));
  if (visits > pictures.length) strip.append(`+${formatCount(visits - pictures.length)}`);

  const showButton = element("button", { className: "decision", title: "Show its visits" });
  showButton.append(what, element("small", {}, joinKnown([person, when], ", ")), strip);
  showButton.onclick = () => answer(dialog, () => goToDecision(uid));
  const undoButton = element("button", {}, "Undo");
  undoButton.onclick = () => answer(dialog, () => decide({ do: "undo", decision: uid }));
  return element("li", {}, showButton, undoButton);
}
