// The latest decisions. Each leads to its visits, and can be undone.

import { goToDecision } from "./browsing.js";
import { answer, awaitAnswer } from "./dialogs.js";
import { ask, byId, count, element } from "./page.js";
import { decide } from "./sending.js";

const dialog = byId("history");

export async function showHistory() {
  const rows = (await ask("history")).map(row);
  dialog.querySelector("ol").replaceChildren(...(rows.length ? rows : [element("li", {}, "None yet.")]));
  const chosen = await awaitAnswer(dialog);
  await chosen?.();
}

function row({ uid, person, time, what, visits, pictures }) {
  const when = time && new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });
  const images = pictures.map((src) => element("img", { src, alt: "", loading: "lazy" }));
  const more = visits > pictures.length ? `+${count(visits - pictures.length)}` : "";
  const show = element("button", { className: "decision", title: "Show its visits" });
  show.append(what, element("small", {}, [person, when].filter(Boolean).join(", ")), element("span", { className: "strip" }, ...images, more));
  show.onclick = () => answer(dialog, () => goToDecision(uid));
  const undo = element("button", { onclick: () => answer(dialog, () => decide({ do: "undo", decision: uid })) }, "Undo");
  return element("li", {}, show, undo);
}
