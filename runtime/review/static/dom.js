// Finds, makes and replaces elements.

export const byId = (id) => document.getElementById(id);

// Makes an element. Strings among its children become text, never markup.
export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// Makes the terms and descriptions of a <dl> from an object. An empty value is left out.
export function definitions(entries) {
  const rows = Object.entries(entries).filter(([, value]) => value);
  return rows.flatMap(([term, value]) => [element("dt", {}, term), element("dd", {}, value)]);
}

// Makes a rectangle to lay over a picture. The box is in fractions of the picture.
export function outline([x, y, width, height], className) {
  const rectangle = element("div", { className });
  rectangle.style.left = `${100 * x}%`;
  rectangle.style.top = `${100 * y}%`;
  rectangle.style.width = `${100 * width}%`;
  rectangle.style.height = `${100 * height}%`;
  return rectangle;
}

// Replaces an element's children. If one of them had the focus, the new one with the same key gets it.
export function replaceKeepingFocus(parent, children) {
  const key = parent.contains(document.activeElement) ? document.activeElement.dataset.key : undefined;
  parent.replaceChildren(...children);
  if (key !== undefined) parent.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

// Gives an element the key by which `replaceKeepingFocus` knows it, and returns it.
export function withKey(key, node) {
  node.dataset.key = key;
  return node;
}
