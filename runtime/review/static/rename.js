// Asking for a name, which the server completes from the start of each of its words.

import { answer, awaitAnswer, showVisits } from "./dialogs.js";
import { ask, byId, counted, element, latestOnly, nameOf } from "./page.js";
import { markBusy } from "./turns.js";

const NONE = -1;
const dialog = byId("rename");
const input = dialog.querySelector("input");
const recent = [];
let offered = [];
let active = NONE;
// Settles once the offers are those for what is typed now.
let loading;

// Gives `{ name, typed }`, or null if the reviewer goes back. `refusal` is why what they had typed was not stored.
export function askName(visits, { typed, refusal = "", leftOut }) {
  dialog.querySelector("h3").textContent = `Name ${counted(visits.length, "visit")}`;
  byId("refusal").textContent = refusal;
  input.value = typed;
  offered = [];
  active = NONE;
  paint();
  // It opens before the names have come, so that no key that is typed meanwhile counts as a command.
  const answered = awaitAnswer(dialog);
  showVisits(dialog, visits, leftOut);
  offer();
  return answered;
}

function take(one) {
  if (!one) return;
  recent.unshift(one.name);
  answer(dialog, { name: one.name, typed: input.value });
}

const loadOffers = latestOnly(async (typed) => {
  // Without an answer, what was typed can still be sent, and the page then says what is wrong.
  const found = await ask(`names?${new URLSearchParams({ typed })}`).catch(() => (typed.trim() ? [{ name: typed }] : []));
  const age = (one) => (one.is_exact ? -1 : one.rank && recent.includes(one.name) ? recent.indexOf(one.name) : recent.length);
  offered = found.sort((a, b) => age(a) - age(b));
  // Without a letter, every name fits, and none has been chosen.
  active = /\p{L}/u.test(typed) ? 0 : NONE;
  paint();
});

function offer() {
  loading = loadOffers(input.value);
}

function paint() {
  const rows = offered.map((one, place) =>
    element(
      "li",
      { id: `completion-${place}`, role: "option", ariaSelected: place === active, onclick: () => take(one) },
      nameOf(one),
      element("small", {}, [one.matched, one.is_known ? one.rank : "on no list"].filter(Boolean).join(" · ")),
    ),
  );
  byId("completions").replaceChildren(...rows);
  input.setAttribute("aria-activedescendant", rows[active]?.id ?? "");
  rows[active]?.scrollIntoView({ block: "nearest" });
}

input.addEventListener("input", offer);
input.addEventListener("keydown", async (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step && (event.key !== "Enter" || event.isComposing)) return;
  event.preventDefault();
  const typed = input.value;
  markBusy(true);
  await loading;
  if (!dialog.open) return;
  markBusy(false);
  if (typed !== input.value) return; // The key was meant for other offers.
  if (!step) return take(offered[active]);
  const from = active === NONE && step < 0 ? 0 : active;
  active = offered.length ? (from + step + offered.length) % offered.length : NONE;
  paint();
});
