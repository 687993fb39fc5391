// The review page's entry point: what each button and key does.

import "./repeats.js";

import { view } from "./address.js";
import { getJson } from "./api.js";
import { showAudit } from "./audit.js";
import { closeLook, goTo, neighbouringName, openLook, showAddress } from "./browsing.js";
import * as look from "./close-look.js";
import * as deciding from "./deciding.js";
import { awaitAnswer } from "./dialogs.js";
import { byId } from "./dom.js";
import * as grid from "./grid.js";
import { showHistory } from "./history.js";
import { askPerson, restorePerson } from "./person.js";
import { decide, giveUp, restoreUnsaved, tryAgain } from "./sending.js";
import { enqueue, runIfIdle } from "./tasks.js";

const ZOOM_STEP = 1.5;

async function lookAtNeighbour(step) {
  const visit = grid.visitAtCursor(step);
  if (visit) await openLook(visit.id);
}

const turnPage = (step) => goTo({ page: String(Number(view.page) + step) });
const goToNeighbouringName = (step) => goTo({ name: neighbouringName(step) ?? view.name });

// By the buttons' `data-do`. Each is given its button.
const COMMANDS = {
  confirm: deciding.confirm,
  rename: deciding.rename,
  notMoth: () => deciding.nameAs("Not a moth"),
  notInsect: () => deciding.nameAs("Not an insect"),
  candidate: (button) => deciding.nameAs(button.value),
  join: deciding.join,
  split: deciding.split,
  undo: () => decide({ do: "undo" }),
  tryAgain,
  giveUp,
  all: grid.toggleAll,
  look: () => openLook(),
  closeLook,
  previous: () => lookAtNeighbour(-1),
  next: () => lookAtNeighbour(1),
  zoomIn: () => look.viewer.zoomBy(ZOOM_STEP),
  zoomOut: () => look.viewer.zoomBy(1 / ZOOM_STEP),
  turn: look.turnCrop,
  previousPage: () => turnPage(-1),
  nextPage: () => turnPage(1),
  reviewed: () => goTo({ show: "done" }),
  toReview: () => goTo({ name: "", show: "todo" }),
  doubtful: () => goTo({ name: "", show: "todo", order: "doubtful" }),
  species: () => goTo({ name: "", show: "species" }),
  outOfSeason: () => goTo({ name: "", show: "out-of-season" }),
  history: showHistory,
  audit: showAudit,
  person: askPerson,
  keys: () => awaitAnswer(byId("keys")),
};

// Keys that have no button, by the open dialog. Any other key presses the button whose `aria-keyshortcuts` it is.
const KEYS = {
  grid: {
    " ": grid.toggleAtCursor,
    g: grid.toggleGroup,
    Escape: grid.deselectAll,
    p: () => goToNeighbouringName(-1),
    n: () => goToNeighbouringName(1),
  },
  look: { e: look.nextExample, 0: () => look.viewer.resetZoom(), "=": COMMANDS.zoomIn },
};

// Returns the topmost open dialog, or null. The close look comes first in the document, and any other lies above it.
const topDialog = () => Array.from(document.querySelectorAll("dialog[open]")).at(-1) ?? null;

// Finds the visible button that has this shortcut, in the dialog, or outside all dialogs if that is null.
function buttonFor(key, dialog) {
  return Array.from(document.querySelectorAll("[aria-keyshortcuts]"))
    .filter((button) => button.closest("dialog") === dialog && !button.closest("[hidden]"))
    .find((button) => button.getAttribute("aria-keyshortcuts").toLowerCase() === key.toLowerCase());
}

function isLeftToBrowser({ key, target, ctrlKey, metaKey, altKey }) {
  const pressesControl = target.matches("button, a") && (key === "Enter" || key === " ");
  return ctrlKey || metaKey || altKey || target.matches("input, select") || pressesControl;
}

// Returns the function that a key stands for, or null.
function actionFor(event) {
  if (isLeftToBrowser(event)) return null;
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const dialog = topDialog();
  if (!dialog && key.startsWith("Arrow"))
    return () => runIfIdle(() => grid.moveCursor(key, { selects: event.shiftKey }));
  const button = buttonFor(key, dialog);
  if (event.repeat && !button?.matches("[data-repeats]")) return null;
  // R is queued. If it were lost, the letters of the name would count as commands.
  if (button?.dataset.do === "rename") return () => enqueue(deciding.renameByKey);
  if (button) return () => button.click();
  const command = KEYS[dialog?.id ?? "grid"]?.[key];
  return command ? () => runIfIdle(command) : null;
}

addEventListener("keydown", (event) => {
  const action = actionFor(event);
  if (!action) return;
  event.preventDefault();
  action();
});

addEventListener("click", ({ target }) => {
  const button = target.closest("[data-do]");
  if (button) runIfIdle(() => COMMANDS[button.dataset.do](button));
});

byId("names").addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (!link || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  enqueue(() => goTo({ name: link.dataset.key }));
});

byId("view").addEventListener("change", ({ target }) => {
  const changes = { [target.name]: target.value };
  enqueue(() => goTo(changes));
});

enqueue(async () => {
  const { person, database } = await getJson("start");
  restorePerson(person);
  restoreUnsaved(database);
  await showAddress();
});
