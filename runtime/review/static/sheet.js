// Shows a frame with boxes on it. If its file is gone, the boxes still show where the insect was, and a line says why.

import { loadPicture } from "./api.js";
import { element, outline } from "./dom.js";
import { latestOnly } from "./latest-only.js";

const addFrame = latestOnly(async (sheet, frame) => {
  try {
    sheet.prepend(await loadPicture(`frames/${frame}`, "The sheet"));
  } catch (error) {
    sheet.after(element("p", { className: "missing" }, `The sheet cannot be shown. ${error.message}`));
  }
});

// Fills `container` with the frame of a picture, its box, and fainter `otherBoxes`.
export function showSheet(container, picture, otherBoxes) {
  const sheet = element("div", { className: "sheet" });
  sheet.append(...otherBoxes.map((box) => outline(box, "box faint")), outline(picture.box, "box"));
  sheet.style.aspectRatio = picture.frame_size.join(" / ");
  container.replaceChildren(sheet);
  const [frame] = picture.crop;
  addFrame(sheet, frame);
}
