"use strict";

// The address holds what the page shows: `at` is the section, and the other keys are the gallery's filters.
// Each link adds to the history, so Back returns to it.
const byId = (id) => document.getElementById(id);
const links = [...document.querySelectorAll("a[href^='#']")];
const addressParams = () => new URLSearchParams(location.hash.includes("=") ? location.hash.slice(1) : "");

function goToSection(id) {
  const heading = byId(id)?.querySelector("h2");
  if (!heading) return;
  heading.tabIndex = -1;
  heading.focus({ preventScroll: true });
  heading.scrollIntoView();
}

function followLink(link) {
  const next = link.dataset.species ? new URLSearchParams({ species: link.dataset.species }) : addressParams();
  next.set("at", link.hash.slice(1));
  history.replaceState({ link: links.indexOf(link) }, "");
  history.pushState(null, "", `#${next}`);
  dispatchEvent(new Event("addresschange"));
  goToSection(next.get("at"));
}

for (const link of links) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    followLink(link);
  });
}

// The browser restores the scroll position, and not the focus.
addEventListener("popstate", () => {
  dispatchEvent(new Event("addresschange"));
  if (history.state) links[history.state.link]?.focus({ preventScroll: true });
  else goToSection(addressParams().get("at"));
});

addEventListener("load", () => {
  if (performance.getEntriesByType("navigation")[0]?.type === "navigate") goToSection(addressParams().get("at"));
});

// Paper has no buttons, so it gets all that is folded away.
addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll("details")) details.open = true;
});
