// A frame with boxes on it. If its file is gone, the boxes still show where the insect was, and a line says why.

import { element, latestOnly, loadPicture, outline } from "./page.js";

const addFrame = latestOnly(async (sheet, frame) => {
  try {
    sheet.prepend(await loadPicture(`frames/${frame}`, "The sheet"));
  } catch (error) {
    sheet.after(element("p", { className: "missing" }, `The sheet cannot be shown. ${error.message}`));
  }
});

export function showSheet(holder, picture, otherBoxes) {
  const sheet = element("div", { className: "sheet" }, ...otherBoxes.map((box) => outline(box, "box faint")), outline(picture.box, "box"));
  sheet.style.aspectRatio = picture.frame_size.join(" / ");
  holder.replaceChildren(sheet);
  addFrame(sheet, picture.crop[0]);
}
