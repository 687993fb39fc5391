// Who is reviewing.

import { answer, awaitAnswer } from "./dialogs.js";
import { byId } from "./page.js";

const dialog = byId("who");
const input = dialog.querySelector("input");
let person = "";
let suggested = "";

// `flagged` is the name from --person. If this browser remembers another, only the person knows which is theirs.
export function startAs(flagged) {
  const remembered = localStorage.getItem("pstn-person");
  const isInDoubt = flagged && remembered && flagged !== remembered;
  suggested = flagged || remembered || "";
  byId("doubt").textContent = isInDoubt ? `pstn-review was started for ${flagged}, and this browser was last used by ${remembered}.` : "";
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
  localStorage.setItem("pstn-person", name);
  byId("doubt").textContent = "";
  setPerson(name);
}

// Gives an empty name if they will not say.
export async function whoIsReviewing() {
  if (!person) await askPerson();
  return person;
}

dialog.addEventListener("submit", (event) => {
  event.preventDefault();
  answer(dialog, input.value.trim());
});
