// The live page, which asks for the newest frame each second while it is in view.
// Its status runs on its own timer, so that a node which falls silent cannot leave "Recording" standing.

import { ExpiredLinkError, getJson, loadPicture } from "./api.js";
import { byId, definitions, element, outline } from "./dom.js";
import { clamp, counted, dateAndTime, formatCount, nameElement } from "./format.js";

const POLL_MS = 1000;
const SILENT_AFTER_MS = 5000;
const TIMEOUT_MS = 15000;
const MOST_SECONDS_SHOWN = 120;
// The latest response, and when it was asked for.
let latest = null;
let heardAt = Date.now();
let expiredLink = null;
// The frame on the screen, and when it was taken by this browser's clock.
let shownFrame = null;
let takenAt = 0;
let bestSharpness = 0;

function formatAge(milliseconds) {
  const seconds = Math.max(0, Math.round(milliseconds / 1000));
  return seconds < MOST_SECONDS_SHOWN ? `${seconds} s` : `${formatCount(Math.round(seconds / 60))} min`;
}

function nodeState() {
  if (expiredLink) return { text: expiredLink.message, isWarning: true };
  if (Date.now() - heardAt > SILENT_AFTER_MS) {
    return { text: "The node does not answer, so it may have stopped.", isWarning: true };
  }
  if (!latest) return { text: "Asking the node…", isWarning: false };
  if (latest.fault) return { text: `Not recording. ${latest.fault}`, isWarning: true };
  return { text: "Recording.", isWarning: false };
}

function describeFrame() {
  if (!shownFrame) return latest && !latest.frame ? "No camera has sent a frame yet." : "";
  const age = `This frame is ${formatAge(Date.now() - takenAt)} old.`;
  if (!shownFrame.health.length) return age;
  return `${age} It is ${shownFrame.health.join(", ").replace("_", " ")}.`;
}

function showState() {
  const { text, isWarning } = nodeState();
  const [aboutNode, aboutFrame] = byId("state").children;
  // A screen reader says this line whenever it is set.
  if (aboutNode.textContent !== text) aboutNode.textContent = text;
  aboutFrame.textContent = describeFrame();
  byId("state").classList.toggle("warning", isWarning || shownFrame?.health.length > 0);
}

// A label lies under its box. It slides from flush left to flush right with the box, and so stays within the picture.
function makeLabel(insect) {
  const [x, y, width, height] = insect.box;
  const label = element("div", { className: "label" }, nameElement(insect));
  label.style.setProperty("--across", `${100 * clamp(x + width / 2, 0, 1)}%`);
  label.style.setProperty("--down", `${100 * (y + height)}%`);
  return label;
}

async function showFrame({ frame, insects, age_seconds: ageSeconds }, askedAt) {
  const query = `?at=${encodeURIComponent(frame.time)}`;
  const [whole, detail] = await Promise.all([
    loadPicture(`live/whole.jpg${query}`, "The camera's newest frame"),
    loadPicture(`live/detail.jpg${query}`, byId("detail").alt),
  ]);
  const sheet = byId("sheet");
  sheet.style.aspectRatio = `${frame.width} / ${frame.height}`;
  sheet.replaceChildren(whole, outline(frame.region, "box region"), outline(frame.detail, "box middle"));
  sheet.append(...insects.map((insect) => outline(insect.box, "box")));
  sheet.append(...insects.filter((insect) => insect.name).map(makeLabel));
  detail.id = "detail";
  byId("detail").replaceWith(detail);
  byId("pictures").hidden = false;
  showSharpness(frame.sharpness);
  shownFrame = frame;
  takenAt = askedAt - 1000 * ageSeconds;
}

function showSharpness(sharpness) {
  bestSharpness = Math.max(bestSharpness, sharpness);
  const [meter, caption] = byId("focus").children;
  meter.max = bestSharpness || 1;
  meter.value = sharpness;
  caption.textContent = `Sharpness ${sharpness.toFixed(1)}; best ${bestSharpness.toFixed(1)}`;
}

function showFacts({ frame, insects, heartbeat: beat, timezone }) {
  const rate = beat?.frames_per_minute ? `, ${beat.frames_per_minute} a minute` : "";
  const facts = {
    Frame: frame && `${dateAndTime(frame.time)}, ${frame.width}×${frame.height}, ${counted(insects.length, "insect")}`,
    Heartbeat: beat && dateAndTime(beat.time),
    "Time zone": timezone,
    Trap: beat?.trap,
    Camera: beat?.camera,
    "This run": beat && `${counted(beat.frames, "frame")}${rate}`,
    Model: beat?.backend && `${beat.model} on ${beat.backend} in ${beat.precision}`,
    Disk: beat?.free_disk_gb && `${beat.free_disk_gb.toFixed(1)} GB free`,
  };
  document.querySelector("dl").replaceChildren(...definitions(facts));
}

async function poll() {
  const askedAt = Date.now();
  const response = await getJson("live");
  if (askedAt < heardAt && latest) return; // A later request has been answered meanwhile.
  latest = response;
  heardAt = askedAt;
  showFacts(response);
  if (response.frame && response.frame.time !== shownFrame?.time) await showFrame(response, askedAt);
}

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

setInterval(showState, POLL_MS);
document.addEventListener("visibilitychange", showState);
while (!expiredLink) {
  try {
    // A request that gets no answer at all must not be the last.
    if (!document.hidden) await Promise.race([poll(), sleep(TIMEOUT_MS)]);
  } catch (error) {
    // Any other failure shows as the node's silence.
    if (error instanceof ExpiredLinkError) expiredLink = error;
  }
  showState();
  await sleep(POLL_MS);
}
