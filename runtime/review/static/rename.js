// Asking for a name, with completion from the start of each of its words.

import { ask, byId, element, nameOf } from "./page.js";

const MOST = 9;
const dialog = byId("rename");
const input = dialog.querySelector("input");
const recent = [];
let known = [];
let offered = [];
let active = 0;
let answer = () => {};

// Gives the name, or null if the reviewer goes back.
export function askName(title) {
  dialog.querySelector("h3").textContent = title;
  input.value = "";
  // It opens before the names have come, so that no key that is typed meanwhile counts as a command.
  dialog.showModal();
  const loaded = ask("names").then((names) => ((known = names), offer()));
  offer();
  return new Promise((resolve) => {
    answer = async (choose) => {
      await loaded.catch(() => {});
      const name = choose()?.name;
      if (!name) return;
      recent.unshift(name);
      resolve(name);
      dialog.close();
    };
    dialog.onclose = () => dialog.open || resolve(null);
  });
}

function offer() {
  const typed = input.value.trim().replace(/[\s_]+/g, " ");
  const starts = typed.toLowerCase().split(" ");
  const fits = ({ name }) => starts.every((start) => name.toLowerCase().split(" ").some((word) => word.startsWith(start)));
  const isExact = ({ name }) => name.toLowerCase().replace(/ sp\.$/, "") === typed.toLowerCase().replace(/ sp\.?$/, "");
  const order = (one) => (isExact(one) ? -1 : recent.includes(one.name) ? recent.indexOf(one.name) : recent.length);
  offered = known.filter((one) => isExact(one) || fits(one)).sort((a, b) => order(a) - order(b)).slice(0, MOST);
  if (typed && !offered.some(isExact)) offered.push({ name: typed, isNew: true });
  active = 0;
  paint();
}

function paint() {
  const rows = offered.map((one, place) =>
    element(
      "li",
      { id: `completion-${place}`, role: "option", ariaSelected: place === active, onclick: () => answer(() => one) },
      nameOf(one),
      element("small", {}, one.isNew ? "a new name" : (one.rank ?? "")),
    ),
  );
  byId("completions").replaceChildren(...rows);
  input.setAttribute("aria-activedescendant", `completion-${active}`);
}

input.addEventListener("input", offer);
input.addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step && offered.length) {
    active = (active + step + offered.length) % offered.length;
    paint();
  } else if (event.key === "Enter" && !event.isComposing) {
    answer(() => offered[active]);
  } else return;
  event.preventDefault();
  event.stopPropagation();
});
