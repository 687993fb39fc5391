// Makes the element that shows one visit in the grid.

import { element, withKey } from "./dom.js";
import { formatCount, formatNight, formatProbability, hourAndMinute, nameElement, seasonFlag } from "./format.js";

const line = (left, right = "") => element("small", {}, element("span", {}, left), right);

export function makeTile(visit) {
  const tile = element("div", { className: "tile", role: "option" });
  tile.classList.toggle("verified", Boolean(visit.person));
  tile.dataset.visit = visit.id;
  tile.dataset.repeats = "";
  tile.append(
    element("img", { src: visit.picture, alt: "", loading: "lazy", draggable: false }),
    nameElement(visit),
    line(formatNight(visit.night)),
    line(visit.trap, element("time", { title: "Arrival" }, hourAndMinute(visit.arrival))),
  );
  if (visit.person) tile.append(line(element("b", {}, `${visit.disputed ? "Disputed:" : "✓"} ${visit.person}`)));
  // In the species queue a tile stands for all of its species' visits.
  if (visit.visits) tile.append(line(`best of ${formatCount(visit.visits)}`));
  tile.append(seasonFlag(visit));
  if (visit.confidence !== null) {
    tile.append(element("span", { className: "probability" }, formatProbability(visit.confidence)));
  }
  tile.append(element("span", { className: "magnifier", title: "Close look", ariaHidden: "true" }));
  return withKey(visit.id, tile);
}
