// Notes, apart from the app's own code, which visits a person had chosen and could see at each key and click.
// `window.witnessed` pairs that with the visits of each decision that the server then stored.

window.witnessed = [];
let chosenAndSeen = [];

function isOnTop(image) {
  const { left, top, width, height } = image.getBoundingClientRect();
  const hit = document.elementFromPoint(left + width / 2, top + height / 2);
  return hit === image;
}

function look() {
  const dialog = [...document.querySelectorAll("dialog[open]")].at(-1);
  // These ask about a decision that the key before them began, and show no visit.
  if (dialog?.matches("#insist, #who")) return;
  const numbers = (parts) => [...parts].map((part) => Number(part.dataset.visit));
  const selected = document.querySelectorAll(".tile[aria-selected=true]");
  const inLook = document.querySelector("#look[open]") ? [parseInt(document.querySelector("#look dd").textContent)] : null;
  if (!dialog) {
    chosenAndSeen = numbers([...selected].filter((tile) => isOnTop(tile.querySelector("img"))));
  } else if (dialog.matches("#look, #split")) {
    chosenAndSeen = inLook;
  } else {
    const pictured = numbers([...dialog.querySelectorAll("img[data-visit]:not(.left-out)")].filter(isOnTop));
    chosenAndSeen = pictured.filter((visit) => (inLook ?? numbers(selected)).includes(visit));
  }
}

for (const kind of ["keydown", "click"]) addEventListener(kind, (event) => event.isTrusted && look(), true);

const realFetch = fetch;
window.fetch = async (url, options) => {
  const allowed = chosenAndSeen;
  const response = await realFetch(url, options);
  if (options?.method === "POST" && response.ok) {
    const request = JSON.parse(options.body);
    const { visits } = await response.clone().json();
    const decided = { name: visits, join: request.visits, split: [request.visit] }[request.do] ?? [];
    window.witnessed.push({ kind: request.do, decided, allowed });
  }
  return response;
};
