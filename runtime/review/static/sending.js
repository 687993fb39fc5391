// Sending a decision: the server's questions about it, what it leads to, and what to do if its answer is lost.

import { view } from "./address.js";
import { closeLook, moveOn, refresh, returnTo } from "./browsing.js";
import { askYes } from "./dialogs.js";
import * as grid from "./grid.js";
import { askToInsist } from "./insist.js";
import { OldLink, Refusal, ask, byId } from "./page.js";
import { whoIsReviewing } from "./person.js";
import { say } from "./turns.js";

const UNSURE = "Your last decision may not be saved.";
// The view in which each of this page's decisions was made.
const madeIn = new Map();
// A decision whose fate is unknown. The browser keeps it, so that it can be sent again from a new start's link.
let unsaved = null;
let storageKey;

export function recallUnsaved(database) {
  storageKey = `pstn-unsaved-${database}`;
  unsaved = JSON.parse(localStorage.getItem(storageKey));
  if (!unsaved) return;
  byId("unsaved").hidden = false;
  say(UNSURE, true);
}

function keep(request) {
  unsaved = request;
  localStorage.setItem(storageKey, JSON.stringify(request));
}

function forget() {
  unsaved = null;
  localStorage.removeItem(storageKey);
  byId("unsaved").hidden = true;
}

// Gives `{ isStored }`, with `refusal` if the server gave a reason. Any question about it shows the pictures of `visits`.
export async function decide(what, visits = []) {
  if (unsaved) throw new Error(`${UNSURE} Press “Try again” first.`);
  const person = await whoIsReviewing();
  if (!person) return nothingStored();
  const uid = [...crypto.getRandomValues(new Uint8Array(16))].map((byte) => byte.toString(16).padStart(2, "0")).join("");
  return send({ ...what, uid, person }, visits);
}

export const tryAgain = () => send(unsaved, []);

export function giveUp() {
  forget();
  say("History shows whether it was saved.");
}

async function send(request, visits) {
  const isFirstTry = !unsaved;
  keep(request);
  let outcome;
  try {
    outcome = await ask("decide", request);
  } catch (error) {
    const isSurelyUnsaved = error instanceof Refusal || (error instanceof OldLink && isFirstTry);
    if (!isSurelyUnsaved) {
      byId("unsaved").hidden = false;
      await closeLook();
      throw new Error(`${UNSURE} ${error.message}`);
    }
    forget();
    if (error instanceof OldLink) throw new Error(`Nothing was stored. ${error.message}`);
    return followRefusal(request, error, visits);
  }
  forget();
  say(`${outcome.done.replace(/\.$/, "")}. ${outcome.warning ?? ""}`.trim(), "warning" in outcome);
  await followOutcome(request, outcome);
  return { isStored: true };
}

async function followRefusal(request, { message, question, confirmation }, visits) {
  if (!question && !confirmation) {
    say(message, true);
    await refresh();
    return { isStored: false, refusal: message };
  }
  const changes = question ? await askToInsist(question) : (await askYes(confirmation, visits)) && confirmation.changes;
  return changes ? send({ ...request, ...changes }, visits) : nothingStored();
}

function followOutcome(request, outcome) {
  if (request.do === "undo") return returnTo(outcome, madeIn.get(outcome.decision));
  madeIn.set(outcome.decision, view);
  grid.deselect(outcome.visits);
  return request.do === "name" || request.do === "join" ? moveOn() : refresh();
}

function nothingStored() {
  say("Nothing was stored.");
  return { isStored: false };
}
