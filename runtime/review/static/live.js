// The live page, which asks for the newest frame each second while it is in view.
// What it says runs on its own clock, so that a node which falls silent cannot leave "Recording" standing.

import { OldLink, ask, byId, clock, counted, element, facts, loadPicture, nameOf, outline } from "./page.js";

const SILENT_MS = 5000;
const PATIENCE_MS = 15000;
// The latest answer, and when it was asked for.
let latest = null;
let heardAt = Date.now();
let isOldLink = false;
// The frame on the screen, and when it was taken by this browser's clock.
let shown = null;
let takenAt = 0;
let sharpest = 0;

function span(milliseconds) {
  const seconds = Math.max(0, Math.round(milliseconds / 1000));
  return seconds < 120 ? `${seconds} s` : `${Math.round(seconds / 60).toLocaleString("en")} min`;
}

function state() {
  if (isOldLink) return { text: new OldLink().message, isWarning: true };
  if (Date.now() - heardAt > SILENT_MS) return { text: "The node does not answer, so it may have stopped.", isWarning: true };
  if (!latest) return { text: "Asking the node…", isWarning: false };
  return { text: latest.fault ? `Not recording. ${latest.fault}` : "Recording.", isWarning: Boolean(latest.fault) };
}

function tell() {
  const { text, isWarning } = state();
  const [line, aboutFrame] = byId("state").children;
  const health = shown?.health.length ? ` It is ${shown.health.join(", ").replace("_", " ")}.` : "";
  if (line.textContent !== text) line.textContent = text;
  if (shown) aboutFrame.textContent = `This frame is ${span(Date.now() - takenAt)} old.${health}`;
  else aboutFrame.textContent = latest && !latest.frame ? "No camera has sent a frame yet." : "";
  byId("state").classList.toggle("warning", isWarning || Boolean(health));
}

// A label lies under its box. It slides from flush left to flush right as the box does, and so never leaves the picture.
function label(insect) {
  const [x, y, width, height] = insect.box;
  const made = element("div", { className: "label" }, nameOf(insect));
  made.style.setProperty("--across", `${100 * Math.min(1, Math.max(0, x + width / 2))}%`);
  made.style.setProperty("--down", `${100 * (y + height)}%`);
  return made;
}

async function showFrame({ frame, insects, age_seconds: age }, askedAt) {
  const at = encodeURIComponent(frame.time);
  const [whole, detail] = await Promise.all([loadPicture(`live/whole.jpg?at=${at}`, "The camera's newest frame"), loadPicture(`live/detail.jpg?at=${at}`)]);
  const boxes = [outline(frame.region, "box region"), outline(frame.detail, "box middle"), ...insects.map(({ box }) => outline(box, "box"))];
  byId("sheet").style.aspectRatio = `${frame.width} / ${frame.height}`;
  byId("sheet").replaceChildren(whole, ...boxes, ...insects.filter((one) => one.name).map(label));
  byId("detail").replaceWith(Object.assign(detail, { id: "detail", alt: byId("detail").alt }));
  byId("pictures").hidden = false;
  sharpest = Math.max(sharpest, frame.sharpness);
  Object.assign(byId("focus").firstChild, { max: sharpest || 1, value: frame.sharpness });
  byId("focus").lastChild.textContent = `Sharpness ${frame.sharpness.toFixed(1)}; best ${sharpest.toFixed(1)}`;
  shown = frame;
  takenAt = askedAt - 1000 * age;
}

function showFacts({ frame, insects, heartbeat: beat, timezone }) {
  document.querySelector("dl").replaceChildren(
    ...facts({
      Frame: frame && `${clock(frame.time)}, ${frame.width}×${frame.height}, ${counted(insects.length, "insect")}`,
      Heartbeat: beat && clock(beat.time),
      "Time zone": timezone,
      Trap: beat?.trap,
      Camera: beat?.camera,
      "This run": beat && counted(beat.frames, "frame") + (beat.frames_per_minute ? `, ${beat.frames_per_minute} a minute` : ""),
      Model: beat?.backend && `${beat.model} on ${beat.backend} in ${beat.precision}`,
      Disk: beat?.free_disk_gb && `${beat.free_disk_gb.toFixed(1)} GB free`,
    }),
  );
}

async function update() {
  const askedAt = Date.now();
  const answer = await ask("live");
  if (askedAt < heardAt && latest) return; // A later question has been answered meanwhile.
  latest = answer;
  heardAt = askedAt;
  showFacts(answer);
  if (answer.frame && answer.frame.time !== shown?.time) await showFrame(answer, askedAt);
}

const pause = (milliseconds) => new Promise((next) => setTimeout(next, milliseconds));

setInterval(tell, 1000);
document.addEventListener("visibilitychange", tell);
while (!isOldLink) {
  // A question that gets no answer at all must not be the last.
  if (!document.hidden) await Promise.race([update(), pause(PATIENCE_MS)]).catch((error) => (isOldLink = error instanceof OldLink));
  tell();
  await pause(1000);
}
