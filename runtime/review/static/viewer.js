// Shows pictures of insects side by side at one scale. They zoom and pan together.

import { loadPicture } from "./api.js";
import { element } from "./dom.js";
import { clamp } from "./format.js";
import { latestOnly } from "./latest-only.js";

const MOST_ZOOM = 16;
const DOUBLE_CLICK_ZOOM = 3;
// Scrolling this many pixels zooms by a factor of e.
const WHEEL_PIXELS = 400;
// A pane is this many times as wide as the largest crop.
const MARGIN_FACTOR = 1.2;

export class Viewer {
  #stage;
  #zoom = 1;
  // How far each insect's middle is from its pane's, as a fraction of the pane's shorter side.
  #offset = { x: 0, y: 0 };
  #pointers = new Map();

  constructor(stage) {
    this.#stage = stage;
    stage.dataset.repeats = "";
    stage.addEventListener("wheel", (event) => this.#onWheel(event), { passive: false });
    stage.addEventListener("dblclick", (event) => this.#onDoubleClick(event));
    stage.addEventListener("pointerdown", (event) => this.#onPress(event));
    stage.addEventListener("pointermove", (event) => this.#onMove(event));
    stage.addEventListener("pointerup", (event) => this.#pointers.delete(event.pointerId));
    stage.addEventListener("pointercancel", (event) => this.#pointers.delete(event.pointerId));
  }

  // Each entry has a `picture` and a `caption`, and `scale` if its pixels are not the size of the first one's.
  // The kept crops are on the screen when this settles. The frames' own pixels follow.
  async show(entries) {
    const sides = entries.map(({ picture, scale = 1 }) => picture.side * scale);
    const paneSide = MARGIN_FACTOR * Math.max(...sides);
    const panes = await Promise.all(entries.map((entry) => makePane(entry, paneSide)));
    this.#stage.replaceChildren(...panes.map((pane) => pane.figure));
    this.#addOriginals(panes);
  }

  #addOriginals = latestOnly(async (panes) => {
    for (const pane of panes) {
      if (pane.figure.isConnected) await pane.addOriginal();
    }
  });

  resetZoom() {
    this.#zoom = 1;
    this.#moveTo(0, 0);
  }

  // Zooms so that what is under `fixedPoint` stays there.
  zoomBy(factor, fixedPoint = { x: 0, y: 0 }) {
    const zoom = clamp(this.#zoom * factor, 1, MOST_ZOOM);
    const change = zoom / this.#zoom;
    this.#zoom = zoom;
    const x = fixedPoint.x + (this.#offset.x - fixedPoint.x) * change;
    const y = fixedPoint.y + (this.#offset.y - fixedPoint.y) * change;
    this.#moveTo(x, y);
  }

  #moveTo(x, y) {
    const limit = (this.#zoom - 1) / 2;
    this.#offset = { x: clamp(x, -limit, limit), y: clamp(y, -limit, limit) };
    this.#stage.style.setProperty("--zoom", this.#zoom);
    this.#stage.style.setProperty("--x", this.#offset.x);
    this.#stage.style.setProperty("--y", this.#offset.y);
    this.#stage.classList.toggle("zoomed", this.#zoom > 1);
  }

  // Returns where an event happened, in the units of `#offset`.
  #pointOf({ target, clientX, clientY }) {
    const { left, top, width, height } = (target.closest("figure") ?? this.#stage).getBoundingClientRect();
    const side = Math.min(width, height);
    return { x: (clientX - left - width / 2) / side, y: (clientY - top - height / 2) / side };
  }

  #onDoubleClick(event) {
    if (this.#zoom > 1) this.resetZoom();
    else this.zoomBy(DOUBLE_CLICK_ZOOM, this.#pointOf(event));
  }

  #onWheel(event) {
    event.preventDefault();
    this.zoomBy(Math.exp(-event.deltaY / WHEEL_PIXELS), this.#pointOf(event));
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
    const other = Array.from(this.#pointers.values()).find((point) => point !== before);
    const distanceToOther = (point) => Math.hypot(point.x - other.x, point.y - other.y) || 1;
    this.#pointers.set(event.pointerId, now);
    if (other) this.zoomBy(distanceToOther(now) / distanceToOther(before), other);
    else this.#moveTo(this.#offset.x + now.x - before.x, this.#offset.y + now.y - before.y);
  }
}

// Makes a figure with the kept crop. Its `addOriginal` replaces that with the frame's own pixels.
async function makePane({ picture, caption, scale = 1 }, paneSide) {
  const sourceNote = element("small", {});
  const figure = element("figure", {}, element("figcaption", {}, ...caption, sourceNote));
  figure.style.setProperty("--angle", `${picture.angle}deg`);

  async function showImage(route, side) {
    const image = await loadPicture(`${route}/${picture.crop.join("/")}`, "The insect");
    image.style.setProperty("--size", (side * scale) / paneSide);
    figure.querySelector("img")?.remove();
    figure.prepend(image);
  }

  async function addOriginal() {
    try {
      await showImage("frames", picture.original_side);
    } catch (error) {
      if (figure.querySelector("img")) sourceNote.textContent = "Kept crop: no frame";
      else figure.prepend(element("p", {}, error.message));
    }
  }

  await showImage("crops", picture.side).catch(() => {}); // Without a kept crop, the frame may still show it.
  return { figure, addOriginal };
}
