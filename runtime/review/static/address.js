// The view that the page shows, and its address. A close look is one step of the browser's history above its view.

const DEFAULT_VIEW = { name: "", show: "todo", decision: "", order: "alike", trap: "", night: "", page: "0" };

export let view = DEFAULT_VIEW;
// Set while the page itself goes back, so that this is not taken for the person's doing.
let onOwnBack = null;

export const isOnLookStep = () => Boolean(history.state?.isLook);

// Returns a view's query string. It always has `name`, since an empty address opens on the first name to review.
export function queryOf(someView) {
  const entries = Object.entries(someView).filter(([key, value]) => key === "name" || value !== DEFAULT_VIEW[key]);
  return `?${new URLSearchParams(entries)}`;
}

// Returns the present view with these changes, at its first page.
export function viewWith(changes) {
  const next = { ...view, page: "0", ...changes };
  if (next.show !== "decision") next.decision = "";
  return next;
}

// Returns the view that the address has, and the visit of its close look or null.
export function readAddress() {
  const { visit, ...keys } = Object.fromEntries(new URLSearchParams(location.search));
  return { view: { ...DEFAULT_VIEW, ...keys }, visit: Number(visit) || null };
}

// Makes a view the present one. It gets a new step in the history, unless it `replaces` the present one.
export function setView(next, { replaces = false } = {}) {
  view = next;
  const query = queryOf(view);
  if (isOnLookStep()) setLookStep(readAddress().visit);
  else if (replaces || query === location.search) history.replaceState(null, "", query);
  else history.pushState(null, "", query);
}

export function setLookStep(visit) {
  const query = queryOf({ ...view, visit });
  if (isOnLookStep()) history.replaceState({ isLook: true }, "", query);
  else history.pushState({ isLook: true }, "", query);
}

// Takes the close look's step back. The view stays as it now is, though the look may have led to another name.
export async function leaveLookStep() {
  if (isOnLookStep()) {
    await new Promise((resolve) => {
      onOwnBack = resolve;
      history.back();
    });
  }
  setView(view, { replaces: true });
}

// Calls `listener` whenever the person goes back or forward.
export function onNavigation(listener) {
  addEventListener("popstate", () => {
    if (onOwnBack) onOwnBack();
    else listener();
    onOwnBack = null;
  });
}
