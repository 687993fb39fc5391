// The live page, which asks for the newest frame each second while it is in view.

import { ask, byId, clock, counted, element, facts, outline } from "./page.js";

let shownTime = null;
let sharpest = 0;

function age(seconds) {
  return seconds < 120 ? `${Math.max(0, Math.round(seconds))} s` : `${Math.round(seconds / 60).toLocaleString("en")} min`;
}

function tell(text, isWarning) {
  Object.assign(byId("state"), { textContent: text, className: isWarning ? "notice warning" : "notice" });
}

async function showFrame(frame) {
  const [whole, detail] = [byId("sheet").firstChild, byId("detail")];
  whole.src = `/live/whole.jpg?at=${encodeURIComponent(frame.time)}`;
  detail.src = `/live/detail.jpg?at=${encodeURIComponent(frame.time)}`;
  byId("sheet").style.aspectRatio = `${frame.width} / ${frame.height}`;
  byId("pictures").hidden = false;
  await Promise.allSettled([whole.decode(), detail.decode()]);
  const boxes = frame.detections.map(([box, name]) => outline(box, "box", element("span", {}, name)));
  byId("sheet").replaceChildren(whole, outline(frame.region, "box region"), outline(frame.detail, "box middle"), ...boxes);
  sharpest = Math.max(sharpest, frame.sharpness);
  Object.assign(byId("focus").firstChild, { max: sharpest || 1, value: frame.sharpness });
  byId("focus").lastChild.textContent = `Sharpness ${frame.sharpness.toFixed(1)}; best ${sharpest.toFixed(1)}`;
  shownTime = frame.time;
}

async function update() {
  const { frame, age_seconds: seconds, heartbeat: beat, fault } = await ask("live");
  const since = frame ? `This frame is ${age(seconds)} old.` : "No camera has sent a frame yet.";
  const health = frame?.health.length ? ` It is ${frame.health.join(", ").replace("_", " ")}.` : "";
  tell(`${fault ? `Not recording. ${fault}` : "Recording."} ${since}${health}`, fault || health);
  if (frame && frame.time !== shownTime) await showFrame(frame);
  document.querySelector("dl").replaceChildren(
    ...facts({
      Frame: frame && `${clock(frame.time)}, ${frame.width}×${frame.height}, ${counted(frame.detections.length, "insect")}`,
      Trap: beat?.trap,
      Camera: beat?.camera,
      Heartbeat: beat && `${clock(beat.time)} UTC`,
      "This run": beat && counted(beat.frames, "frame") + (beat.frames_per_minute ? `, ${beat.frames_per_minute} a minute` : ""),
      Model: beat?.backend && `${beat.model} on ${beat.backend} in ${beat.precision}`,
      Disk: beat?.free_disk_gb && `${beat.free_disk_gb.toFixed(1)} GB free`,
    }),
  );
}

for (;;) {
  if (!document.hidden) await update().catch(() => tell("The node does not answer, so this picture may be old.", true));
  await new Promise((next) => setTimeout(next, 1000));
}
