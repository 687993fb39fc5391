// What every script of the app needs.

export const byId = (id) => document.getElementById(id);
export const count = (number) => number.toLocaleString("en");
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const percent = (share) => `${Math.floor(share * 100 + 1e-4)}%`;
// A model is never certain, either way.
export const chanceOf = (share) => (share < 0.01 ? "<1%" : percent(Math.min(share, 0.99)));
// As the trap's clock showed it, whatever this browser's time zone.
export const clock = (time) => (time ? `${time.slice(0, 10)} ${time.slice(11, 19)}` : "");

const DAYS = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short", year: "numeric", timeZone: "UTC" });

// A night has two dates, so that neither reads wrongly beside a time after midnight.
export function nightOf({ night }) {
  if (!night) return "No date";
  const evening = Date.parse(night);
  return DAYS.formatRange(evening, evening + 86400e3).replace(/\s*–\s*/, "–");
}

// Names reach the document as text only, never as markup.
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// The name of a species, an aggregate or a genus is in italics, but for what is no Latin in it.
const ITALIC_RANKS = ["species", "aggregate", "genus"];
const UPRIGHT_ENDING = / (sp\.|agg\.|sensu auctt\.|[A-Za-z]+-?\d\w*)$/;

// A line may break after each slash of an aggregate.
const breakable = (text) => text.split(/(?<=\/)/).flatMap((part) => (part.endsWith("/") ? [part, element("wbr", {})] : [part]));

export function nameOf({ name, rank }) {
  if (!ITALIC_RANKS.includes(rank)) return element("span", { className: "name upright" }, name);
  const ending = name.match(UPRIGHT_ENDING)?.[0] ?? "";
  const latin = name.slice(0, name.length - ending.length);
  return element("span", { className: "name" }, ...breakable(latin), ending && element("span", { className: "upright" }, ending));
}

export const seasonFlag = (one) => (one.out_of_season ? element("span", { className: "season" }, "Out of season") : "");

export function facts(entries) {
  const rows = Object.entries(entries).filter(([, value]) => value);
  return rows.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]);
}

// A rectangle over a picture, from fractions of it.
export function outline([x, y, width, height], className, ...children) {
  const made = element("div", { className }, ...children);
  const [left, top, across, down] = [x, y, width, height].map((share) => `${100 * share}%`);
  Object.assign(made.style, { left, top, width: across, height: down });
  return made;
}

// The server has answered, and nothing was changed.
export class Refusal extends Error {
  // `question` says what an unknown name would be stored as. `confirmation` is a question of yes or no.
  constructor({ error, question, confirmation }) {
    super(error);
    this.question = question;
    this.confirmation = confirmation;
  }
}

// Another start of pstn-review has this port now, perhaps with another database.
export class OldLink extends Error {
  message = "This page is from an earlier start of pstn-review. Open the link that it printed last.";
}

// Every address is relative, since the page's own begins with the token.
async function fetched(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Error("pstn-review does not answer. If it has stopped, start it again and open its new link.");
  });
  if (response.ok) return response;
  if (response.status === 401) throw new OldLink();
  const isJson = response.headers.get("Content-Type") === "application/json";
  const said = isJson ? await response.json() : { error: await response.text() };
  throw response.status < 500 ? new Refusal(said) : new Error(said.error);
}

export async function ask(url, body) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  return (await fetched(`api/${url}`, options)).json();
}

// Gives an image that is ready to be shown, or fails with the reason why there is none.
export async function loadPicture(src, alt = "") {
  const image = element("img", { src, alt, draggable: false });
  try {
    await image.decode();
  } catch {
    await fetched(src);
    throw new Error("The picture is damaged.");
  }
  return image;
}

// Of the calls that come while `work` runs, only the last is made. A frame is slow to decode, and none should queue up.
export function latestOnly(work) {
  let waiting = null;
  let running = null;
  async function run() {
    try {
      while (waiting) {
        const given = waiting;
        waiting = null;
        await work(...given);
      }
    } finally {
      running = null;
    }
  }
  return (...given) => {
    waiting = given;
    running ??= run();
    return running;
  };
}

// Replaces an element's children. If one of them had the keyboard, the new one with the same `data-key` gets it.
export function redraw(parent, children) {
  const key = parent.contains(document.activeElement) ? document.activeElement.dataset.key : undefined;
  parent.replaceChildren(...children);
  if (key !== undefined) parent.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

export function keyed(key, made) {
  made.dataset.key = key;
  return made;
}
