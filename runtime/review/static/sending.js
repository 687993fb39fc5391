// Sends a decision, and follows it up: the server's questions, the view that it leads to, and a response that is lost.

import { view } from "./address.js";
import { ExpiredLinkError, RefusedError, postJson } from "./api.js";
import { closeLook, moveOn, refresh, returnToUndone } from "./browsing.js";
import { askYesOrNo } from "./dialogs.js";
import { byId } from "./dom.js";
import * as grid from "./grid.js";
import { askToInsist } from "./insist.js";
import { whoIsReviewing } from "./person.js";
import { showStatus, showWarning } from "./tasks.js";

const MAY_BE_UNSAVED = "Your last decision may not be saved.";
// By uid, the view in which each of this page's decisions was made.
const viewOfDecision = new Map();
// A request whose fate is unknown. The browser keeps it, so that it can be sent again from a new start's link.
let unsaved = null;
let storageKey;

// Takes up the request that an earlier page of this database left unsaved, if any.
export function restoreUnsaved(databaseId) {
  storageKey = `pstn-unsaved-${databaseId}`;
  unsaved = JSON.parse(localStorage.getItem(storageKey));
  if (!unsaved) return;
  byId("unsaved").hidden = false;
  showWarning(MAY_BE_UNSAVED);
}

function rememberUnsaved(request) {
  unsaved = request;
  localStorage.setItem(storageKey, JSON.stringify(request));
}

function forgetUnsaved() {
  unsaved = null;
  localStorage.removeItem(storageKey);
  byId("unsaved").hidden = true;
}

// Returns 32 random hex digits. crypto.randomUUID is missing where a phone reaches the node over plain HTTP.
function randomUid() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

// Sends a decision. Resolves to `{ isStored }`, with `refusal` if the server gave a reason.
// If the server asks for a confirmation, its dialog shows the pictures of `visits`.
export async function decide(decision, visits = []) {
  if (unsaved) throw new Error(`${MAY_BE_UNSAVED} Press “Try again” first.`);
  const person = await whoIsReviewing();
  if (!person) return nothingStored();
  return send({ ...decision, uid: randomUid(), person }, visits);
}

export const tryAgain = () => send(unsaved, []);

export function giveUp() {
  forgetUnsaved();
  showStatus("History shows whether it was saved.");
}

async function send(request, visits) {
  const isFirstTry = !unsaved;
  rememberUnsaved(request);
  let outcome;
  try {
    outcome = await postJson("decide", request);
  } catch (error) {
    if (error instanceof RefusedError) {
      forgetUnsaved();
      return followRefusal(request, error, visits);
    }
    if (error instanceof ExpiredLinkError && isFirstTry) {
      forgetUnsaved();
      throw new Error(`Nothing was stored. ${error.message}`);
    }
    byId("unsaved").hidden = false;
    await closeLook();
    throw new Error(`${MAY_BE_UNSAVED} ${error.message}`);
  }
  forgetUnsaved();
  const sentence = outcome.done.endsWith(".") ? outcome.done : `${outcome.done}.`;
  if (outcome.warning) showWarning(`${sentence} ${outcome.warning}`);
  else showStatus(sentence);
  await followOutcome(request, outcome);
  return { isStored: true };
}

// Asks the server's question and sends the request again, or shows why it was refused.
async function followRefusal(request, { message, question, confirmation }, visits) {
  let changes = null;
  if (question) {
    changes = await askToInsist(question);
  } else if (confirmation) {
    const isAgreed = await askYesOrNo(confirmation, visits);
    if (isAgreed) changes = confirmation.changes;
  } else {
    showWarning(message);
    await refresh();
    return { isStored: false, refusal: message };
  }
  return changes ? send({ ...request, ...changes }, visits) : nothingStored();
}

function followOutcome(request, outcome) {
  if (request.do === "undo") return returnToUndone(outcome, viewOfDecision.get(outcome.decision));
  viewOfDecision.set(outcome.decision, view);
  grid.deselect(outcome.visits);
  return request.do === "name" || request.do === "join" ? moveOn() : refresh();
}

function nothingStored() {
  showStatus("Nothing was stored.");
  return { isStored: false };
}
