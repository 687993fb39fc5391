// The view that the page shows, and its address. A close look is one step of the browser's history above its view.

const DEFAULTS = { name: "", show: "todo", decision: "", order: "alike", trap: "", night: "", page: "0" };

export let view = DEFAULTS;
let onLeft = null;

export const isOnLook = () => Boolean(history.state?.isLook);

// It always has `name`, since an address with nothing at all opens on the first name to review.
export function queryOf(some) {
  const given = Object.entries(some).filter(([key, value]) => key === "name" || value !== DEFAULTS[key]);
  return `?${new URLSearchParams(given)}`;
}

// Gives the view that these changes lead to, at its first page.
export function changed(changes) {
  const next = { ...view, page: "0", ...changes };
  return next.show === "decision" ? next : { ...next, decision: "" };
}

// Gives the view and the visit that the address has.
export function readAddress() {
  const { visit, ...given } = Object.fromEntries(new URLSearchParams(location.search));
  return { view: { ...DEFAULTS, ...given }, visit: Number(visit) || null };
}

export function setView(next, { replaces = false } = {}) {
  view = next;
  if (isOnLook()) return setLook(readAddress().visit);
  const isSame = queryOf(view) === location.search;
  history[replaces || isSame ? "replaceState" : "pushState"](null, "", queryOf(view));
}

export function setLook(visit) {
  history[isOnLook() ? "replaceState" : "pushState"]({ isLook: true }, "", queryOf({ ...view, visit }));
}

// Takes the close look's step back. The view stays as it now is, though the look may have led to another name.
export async function leaveLook() {
  if (isOnLook()) {
    await new Promise((resolve) => {
      onLeft = resolve;
      history.back();
    });
  }
  setView(view, { replaces: true });
}

// `onMove` is called when the person goes back or forward.
export function followHistory(onMove) {
  addEventListener("popstate", () => {
    (onLeft ?? onMove)();
    onLeft = null;
  });
}
