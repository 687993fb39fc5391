// The review page: what each button and key does.

import { view } from "./address.js";
import { showAudit } from "./audit.js";
import { closeLook, go, neighbour, openLook, showAddress } from "./browsing.js";
import * as deciding from "./deciding.js";
import { awaitAnswer } from "./dialogs.js";
import * as grid from "./grid.js";
import { showHistory } from "./history.js";
import * as look from "./look.js";
import { ask, byId } from "./page.js";
import { askPerson, startAs } from "./person.js";
import { decide, giveUp, recallUnsaved, tryAgain } from "./sending.js";
import { alone, inTurn } from "./turns.js";

const step = (by) => grid.beside(by) && openLook(grid.beside(by).id);
const turnPage = (by) => go({ page: String(Number(view.page) + by) });

// By the buttons' `data-do`. Each is given its button.
const COMMANDS = {
  confirm: deciding.confirm,
  rename: deciding.rename,
  notMoth: () => deciding.name("Not a moth"),
  notInsect: () => deciding.name("Not an insect"),
  candidate: (button) => deciding.name(button.value),
  join: deciding.join,
  split: deciding.split,
  undo: () => decide({ do: "undo" }),
  tryAgain,
  giveUp,
  all: grid.toggleAll,
  look: () => openLook(),
  closeLook,
  previous: () => step(-1),
  next: () => step(1),
  zoomIn: () => look.viewer.zoomBy(1.5),
  zoomOut: () => look.viewer.zoomBy(1 / 1.5),
  turn: look.turnCrop,
  previousPage: () => turnPage(-1),
  nextPage: () => turnPage(1),
  reviewed: () => go({ show: "done" }),
  toReview: () => go({ name: "", show: "todo" }),
  doubtful: () => go({ name: "", show: "todo", order: "doubtful" }),
  species: () => go({ name: "", show: "species" }),
  outOfSeason: () => go({ name: "", show: "out-of-season" }),
  history: showHistory,
  audit: showAudit,
  person: askPerson,
  keys: () => awaitAnswer(byId("keys")),
};

// Keys that have no button, by the dialog that is open. Any other key presses the button whose `aria-keyshortcuts` it is.
const KEYS = {
  grid: {
    " ": grid.toggleCurrent,
    g: grid.toggleGroup,
    Escape: grid.clear,
    p: () => go({ name: neighbour(-1) ?? view.name }),
    n: () => go({ name: neighbour(1) ?? view.name }),
  },
  look: { e: look.nextExample, 0: () => look.viewer.zoomBy(0), "=": COMMANDS.zoomIn },
};

function buttonFor(key, dialog) {
  const buttons = [...(dialog ?? document).querySelectorAll("[aria-keyshortcuts]")];
  const fitting = buttons.filter((button) => button.closest("dialog") === dialog && !button.closest("[hidden]"));
  return fitting.find((button) => button.getAttribute("aria-keyshortcuts").toLowerCase() === key.toLowerCase());
}

// Gives what to do, or nothing for a key that is the browser's.
function actionFor(event) {
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  // The close look comes first in the document, and any other dialog lies above it.
  const dialog = [...document.querySelectorAll("dialog[open]")].at(-1) ?? null;
  const scope = dialog?.id ?? "grid";
  const isNative = event.target.matches("input, select") || (event.target.matches("button, a") && ["Enter", " "].includes(key));
  if (event.ctrlKey || event.metaKey || event.altKey || isNative) return null;
  if (scope === "grid" && key.startsWith("Arrow")) return () => alone(() => grid.move(key.slice(5), event.shiftKey));
  const button = buttonFor(key, dialog);
  if (event.repeat && !button?.matches("[data-repeats]")) return null;
  // R waits for its turn. If it were lost, the letters of the name would count as commands.
  if (button?.dataset.do === "rename") return () => inTurn(deciding.renameByKey);
  if (button) return () => button.click();
  const command = KEYS[scope]?.[key];
  return command && (() => alone(command));
}

addEventListener("keydown", (event) => {
  const action = actionFor(event);
  if (!action) return;
  event.preventDefault();
  action();
});

addEventListener("click", ({ target }) => {
  const button = target.closest("[data-do]");
  if (button) alone(() => COMMANDS[button.dataset.do](button));
});

byId("names").addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (!link || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  inTurn(() => go({ name: link.dataset.key }));
});

byId("view").addEventListener("change", ({ target }) => {
  const changes = { [target.name]: target.value };
  inTurn(() => go(changes));
});

inTurn(async () => {
  const { person, database } = await ask("start");
  startAs(person);
  recallUnsaved(database);
  await showAddress();
});
