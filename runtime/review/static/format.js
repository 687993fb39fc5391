// Formats numbers, times and the names of taxa.

import { element } from "./dom.js";

// In percent. Without it 0.29, which is 28.999…% in floating point, would be rounded down to 28%.
const ROUNDING_SLACK = 1e-4;
const DAY_MS = 24 * 60 * 60 * 1000;
const DATES = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short", year: "numeric", timeZone: "UTC" });
const ITALIC_RANKS = ["species", "aggregate", "genus"];
// The end of a name that is no Latin, as in "Noctua sp." or "Idia BioLep3".
const UPRIGHT_ENDING = / (sp\.|agg\.|sensu auctt\.|[A-Za-z]+-?\d\w*)$/;

export const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
export const formatCount = (number) => number.toLocaleString("en");
export const counted = (number, noun) => `${formatCount(number)} ${noun}${number === 1 ? "" : "s"}`;
export const percent = (share) => `${Math.floor(100 * share + ROUNDING_SLACK)}%`;

// Formats a model's probability, which never reads as 0% or as 100%.
export const formatProbability = (share) => (share < 0.01 ? "<1%" : percent(Math.min(share, 0.99)));

// Formats an interval of shares. It is rounded outward, so that it never claims too much.
export const formatInterval = ([low, high]) => `${Math.floor(100 * low)}–${Math.ceil(100 * high - ROUNDING_SLACK)}%`;

// Joins the parts that are not empty.
export const joinKnown = (parts, separator) => parts.filter(Boolean).join(separator);

// These cut an ISO time, so that it reads as on the trap's clock, whatever this browser's time zone.
export const timeOfDay = (iso) => (iso ? iso.slice(11, 19) : "");
export const hourAndMinute = (iso) => (iso ? iso.slice(11, 16) : "");
export const dateAndTime = (iso) => (iso ? `${iso.slice(0, 10)} ${timeOfDay(iso)}` : "");

// Formats a night with both its dates, so that neither reads wrongly beside a time after midnight.
export function formatNight(night) {
  if (!night) return "No date";
  const evening = Date.parse(night);
  return DATES.formatRange(evening, evening + DAY_MS).replace(/\s*–\s*/, "–");
}

// Makes the element for a name. That of a species, an aggregate or a genus is in italics, as far as it is Latin.
export function nameElement({ name, rank }) {
  if (!ITALIC_RANKS.includes(rank)) return element("span", { className: "name upright" }, name);
  const ending = name.match(UPRIGHT_ENDING)?.[0] ?? "";
  const latin = name.slice(0, name.length - ending.length);
  const span = element("span", { className: "name" });
  // A line may break after each slash of an aggregate.
  for (const part of latin.split(/(?<=\/)/)) {
    span.append(part);
    if (part.endsWith("/")) span.append(element("wbr", {}));
  }
  if (ending) span.append(element("span", { className: "upright" }, ending));
  return span;
}

// Makes the flag for a visit or a candidate that is out of season. For any other it returns an empty string.
export function seasonFlag({ out_of_season: isOutOfSeason }) {
  return isOutOfSeason ? element("span", { className: "season" }, "Out of season") : "";
}
