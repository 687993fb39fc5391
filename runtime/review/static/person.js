// Knows who is reviewing, and asks if it does not.

import { answer, awaitAnswer } from "./dialogs.js";
import { byId } from "./dom.js";

const STORAGE_KEY = "pstn-person";
const dialog = byId("who");
const input = dialog.querySelector("input");
let person = "";
let suggested = "";

// `fromFlag` is the name from --person. If this browser remembers another, only the person knows which is theirs.
export function restorePerson(fromFlag) {
  const remembered = localStorage.getItem(STORAGE_KEY);
  const isInDoubt = fromFlag && remembered && fromFlag !== remembered;
  suggested = fromFlag || remembered || "";
  if (isInDoubt) {
    byId("doubt").textContent =
      `pstn-review was started for ${fromFlag}, and this browser was last used by ${remembered}.`;
  }
  setPerson(isInDoubt ? "" : suggested);
}

function setPerson(name) {
  person = name;
  byId("person").textContent = name || "Your name";
}

export async function askPerson() {
  input.value = person || suggested;
  const answered = awaitAnswer(dialog);
  input.select();
  const name = await answered;
  if (!name) return;
  localStorage.setItem(STORAGE_KEY, name);
  byId("doubt").textContent = "";
  setPerson(name);
}

// Resolves to the reviewer's name, which is empty if they will not say.
export async function whoIsReviewing() {
  if (!person) await askPerson();
  return person;
}

dialog.addEventListener("submit", (event) => {
  event.preventDefault();
  answer(dialog, input.value.trim());
});
