// An audit's figures so far, going on with it, and dealing a new sample.

import { view } from "./address.js";
import { go, overview } from "./browsing.js";
import { answer, awaitAnswer } from "./dialogs.js";
import { ask, byId, count, element, nameOf, percent } from "./page.js";
import { decide } from "./sending.js";

const dialog = byId("audit");
const goToSample = () => go({ name: "", show: "audit", order: "alike", night: "" });

export async function showAudit() {
  const species = (await ask("audit")).filter((one) => ["", one.trap].includes(view.trap));
  const left = species.reduce((all, one) => all + one.dealt - one.checked, 0);
  dialog.querySelector("tbody").replaceChildren(...species.map(row));
  dialog.querySelector("table").hidden = !species.length;
  byId("continue").hidden = !left;
  byId("continue").textContent = `Continue: ${count(left)} left to check`;
  byId("deal").textContent = species.length ? "Deal a new sample" : "Deal a sample";
  byId("deal").classList.toggle("primary", !species.length);
  const answered = awaitAnswer(dialog);
  if (left) byId("continue").focus();
  else if (!species.length) byId("deal").focus();
  const chosen = await answered;
  await chosen?.();
}

function row(one) {
  const where = overview.traps.length > 1 ? ` at ${one.trap}` : "";
  const [low, high] = one.interval;
  // Rounded outwards, so that the interval never claims too much.
  const figures = one.checked ? [percent(one.precision), `${Math.floor(100 * low)}–${Math.ceil(100 * high - 1e-4)}%`] : [];
  const cells = [`${one.checked} of ${one.dealt}`, ...figures].map((text) => element("td", {}, text));
  return element("tr", {}, element("th", {}, nameOf({ ...one, rank: "species" }), where), ...cells);
}

async function deal(size) {
  const { isStored } = await decide({ do: "audit", size, trap: view.trap });
  if (isStored) await goToSample();
}

byId("continue").onclick = () => answer(dialog, goToSample);
dialog.addEventListener("submit", (event) => {
  event.preventDefault();
  answer(dialog, () => deal(event.target.elements.size.valueAsNumber));
});
