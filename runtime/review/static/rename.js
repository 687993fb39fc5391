// The dialog that asks for a name, which the server completes from the start of each of its words.

import { getJson } from "./api.js";
import { answer, awaitAnswer, showVisits } from "./dialogs.js";
import { byId, element } from "./dom.js";
import { counted, joinKnown, nameElement } from "./format.js";
import { latestOnly } from "./latest-only.js";
import { markBusy } from "./tasks.js";

const NONE = -1;
const STEP_BY_KEY = { ArrowDown: 1, ArrowUp: -1 };
const dialog = byId("rename");
const input = dialog.querySelector("input");
// The names that were chosen here, the latest first.
const recentNames = [];
let suggestions = [];
let activeIndex = NONE;
// Settles once the suggestions are those for what is typed now.
let loading;

// Resolves to `{ name, typed }`, or to null if the reviewer goes back. `refusal` is why `typed` was not stored.
export function askName(visits, { typed, refusal = "", leftOut }) {
  dialog.querySelector("h3").textContent = `Name ${counted(visits.length, "visit")}`;
  byId("refusal").textContent = refusal;
  input.value = typed;
  suggestions = [];
  activeIndex = NONE;
  showSuggestions();
  // It opens before the names have come, so that no key that is typed meanwhile counts as a command.
  const answered = awaitAnswer(dialog);
  showVisits(dialog, visits, leftOut);
  updateSuggestions();
  return answered;
}

function choose(suggestion) {
  if (!suggestion) return;
  recentNames.unshift(suggestion.name);
  answer(dialog, { name: suggestion.name, typed: input.value });
}

async function fetchSuggestions(typed) {
  try {
    return await getJson(`names?${new URLSearchParams({ typed })}`);
  } catch {
    // What was typed can still be sent, and the page then says what is wrong.
    return typed.trim() ? [{ name: typed }] : [];
  }
}

// Orders the exact match first, then the names that were chosen lately, and then the rest.
function sortKey(suggestion) {
  if (suggestion.is_exact) return -1;
  if (suggestion.rank && recentNames.includes(suggestion.name)) return recentNames.indexOf(suggestion.name);
  return recentNames.length;
}

const loadSuggestions = latestOnly(async (typed) => {
  suggestions = await fetchSuggestions(typed);
  suggestions.sort((a, b) => sortKey(a) - sortKey(b));
  // Without a letter, every name fits, and none has been chosen.
  const hasLetter = /\p{L}/u.test(typed);
  activeIndex = hasLetter ? 0 : NONE;
  showSuggestions();
});

function updateSuggestions() {
  loading = loadSuggestions(input.value);
}

function suggestionRow(suggestion, index) {
  const row = element("li", { id: `completion-${index}`, role: "option", ariaSelected: index === activeIndex });
  const note = joinKnown([suggestion.matched, suggestion.is_known ? suggestion.rank : "on no list"], " · ");
  row.append(nameElement(suggestion), element("small", {}, note));
  row.onclick = () => choose(suggestion);
  return row;
}

function showSuggestions() {
  const rows = suggestions.map(suggestionRow);
  byId("completions").replaceChildren(...rows);
  input.setAttribute("aria-activedescendant", rows[activeIndex]?.id ?? "");
  rows[activeIndex]?.scrollIntoView({ block: "nearest" });
}

// Moves through the suggestions, and wraps around at both ends.
function moveActive(step) {
  const count = suggestions.length;
  if (!count) activeIndex = NONE;
  else if (activeIndex === NONE) activeIndex = step > 0 ? 0 : count - 1;
  else activeIndex = (activeIndex + step + count) % count;
  showSuggestions();
}

input.addEventListener("input", updateSuggestions);
input.addEventListener("keydown", async (event) => {
  const step = STEP_BY_KEY[event.key];
  const isEnter = event.key === "Enter" && !event.isComposing;
  if (!step && !isEnter) return;
  event.preventDefault();
  const typed = input.value;
  markBusy(true);
  await loading;
  if (!dialog.open) return;
  markBusy(false);
  if (typed !== input.value) return; // The key was meant for other suggestions.
  if (isEnter) choose(suggestions[activeIndex]);
  else moveActive(step);
});
