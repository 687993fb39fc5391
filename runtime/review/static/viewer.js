// Pictures of insects side by side at one scale, which zoom and pan together.

import { element, latestOnly, loadPicture } from "./page.js";

const MOST_ZOOM = 16;
const ROOM = 1.2;

export class Viewer {
  #stage;
  #zoom = 1;
  // Where the insects' middles are, from the panes' middles, in their shorter side.
  #offset = { x: 0, y: 0 };
  #pointers = new Map();

  constructor(stage) {
    this.#stage = stage;
    stage.dataset.repeats = "";
    stage.addEventListener("wheel", (event) => this.#onWheel(event), { passive: false });
    stage.addEventListener("dblclick", (event) => this.zoomBy(this.#zoom > 1 ? 0 : 3, this.#pointOf(event)));
    stage.addEventListener("pointerdown", (event) => this.#onPress(event));
    stage.addEventListener("pointermove", (event) => this.#onMove(event));
    for (const kind of ["pointerup", "pointercancel"]) stage.addEventListener(kind, (event) => this.#pointers.delete(event.pointerId));
  }

  // Each entry has a `picture` and a `caption`, and `scale` if its pixels are not the size of the first one's.
  // The kept crops are on the screen when this settles. The frames' own pixels follow.
  async show(entries) {
    const widest = ROOM * Math.max(...entries.map(({ picture, scale = 1 }) => picture.side * scale));
    const panes = await Promise.all(entries.map((entry) => makePane(entry, widest)));
    this.#stage.replaceChildren(...panes.map((pane) => pane.figure));
    this.#addOriginals(panes);
  }

  #addOriginals = latestOnly(async (panes) => {
    for (const pane of panes) if (pane.figure.isConnected) await pane.addOriginal();
  });

  // The point under `about` stays where it is. A factor of 0 shows the whole insect again.
  zoomBy(factor, about = { x: 0, y: 0 }) {
    const zoom = Math.min(MOST_ZOOM, Math.max(1, this.#zoom * factor));
    const change = zoom / this.#zoom;
    this.#zoom = zoom;
    this.#moveTo(about.x + (this.#offset.x - about.x) * change, about.y + (this.#offset.y - about.y) * change);
  }

  #moveTo(x, y) {
    const reach = (this.#zoom - 1) / 2;
    const within = (value) => Math.max(-reach, Math.min(reach, value));
    this.#offset = { x: within(x), y: within(y) };
    for (const [key, value] of Object.entries({ zoom: this.#zoom, ...this.#offset })) this.#stage.style.setProperty(`--${key}`, value);
    this.#stage.classList.toggle("zoomed", this.#zoom > 1);
  }

  #pointOf({ target, clientX, clientY }) {
    const { left, top, width, height } = (target.closest("figure") ?? this.#stage).getBoundingClientRect();
    const side = Math.min(width, height);
    return { x: (clientX - left - width / 2) / side, y: (clientY - top - height / 2) / side };
  }

  #onWheel(event) {
    event.preventDefault();
    this.zoomBy(Math.exp(-event.deltaY / 400), this.#pointOf(event));
  }

  #onPress(event) {
    event.target.setPointerCapture(event.pointerId);
    this.#pointers.set(event.pointerId, this.#pointOf(event));
  }

  // One pointer drags, and two pinch.
  #onMove(event) {
    const before = this.#pointers.get(event.pointerId);
    if (!before) return;
    const now = this.#pointOf(event);
    const other = [...this.#pointers.values()].find((point) => point !== before);
    const apart = (point) => Math.hypot(point.x - other.x, point.y - other.y) || 1;
    this.#pointers.set(event.pointerId, now);
    if (other) this.zoomBy(apart(now) / apart(before), other);
    else this.#moveTo(this.#offset.x + now.x - before.x, this.#offset.y + now.y - before.y);
  }
}

async function makePane({ picture, caption, scale = 1 }, widest) {
  const source = element("small", {});
  const figure = element("figure", {}, element("figcaption", {}, ...caption, source));
  figure.style.setProperty("--angle", `${picture.angle}deg`);

  async function add(kind, side) {
    const image = await loadPicture(`${kind}/${picture.crop.join("/")}`, "The insect");
    image.style.setProperty("--size", (side * scale) / widest);
    figure.querySelector("img")?.remove();
    figure.prepend(image);
  }

  async function addOriginal() {
    try {
      await add("frames", picture.original_side);
    } catch (error) {
      if (figure.querySelector("img")) source.textContent = "Kept crop: no frame";
      else figure.prepend(element("p", {}, error.message));
    }
  }

  await add("crops", picture.side).catch(() => {});
  return { figure, addOriginal };
}
