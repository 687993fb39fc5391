// The audit's dialog: its figures so far, going on with it, and dealing a new sample.

import { view } from "./address.js";
import { getJson } from "./api.js";
import { goTo, overview } from "./browsing.js";
import { answer, awaitAnswer } from "./dialogs.js";
import { byId, element } from "./dom.js";
import { formatCount, formatInterval, nameElement, percent } from "./format.js";
import { decide } from "./sending.js";

const dialog = byId("audit");
const goToSample = () => goTo({ name: "", show: "audit", order: "alike", night: "" });

export async function showAudit() {
  const atAllTraps = await getJson("audit");
  const rows = atAllTraps.filter((row) => view.trap === "" || view.trap === row.trap);
  const hasSample = rows.length > 0;
  const unchecked = rows.reduce((total, row) => total + row.dealt - row.checked, 0);
  dialog.querySelector("tbody").replaceChildren(...rows.map(tableRow));
  dialog.querySelector("table").hidden = !hasSample;
  byId("continue").hidden = !unchecked;
  byId("continue").textContent = `Continue: ${formatCount(unchecked)} left to check`;
  byId("deal").textContent = hasSample ? "Deal a new sample" : "Deal a sample";
  byId("deal").classList.toggle("primary", !hasSample);
  const answered = awaitAnswer(dialog);
  if (unchecked) byId("continue").focus();
  else if (!hasSample) byId("deal").focus();
  const action = await answered;
  if (action) await action();
}

function tableRow({ trap, name, dealt, checked, precision, interval }) {
  const heading = element("th", {}, nameElement({ name, rank: "species" }));
  if (overview.traps.length > 1) heading.append(` at ${trap}`);
  const texts = [`${checked} of ${dealt}`];
  if (checked) texts.push(percent(precision), formatInterval(interval));
  return element("tr", {}, heading, ...texts.map((text) => element("td", {}, text)));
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
