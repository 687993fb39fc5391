// Requests to the server, and their errors. Every URL is relative, since the page's own begins with the token.

import { element } from "./dom.js";

// The server has refused a request, and changed nothing.
export class RefusedError extends Error {
  // `question` says what an unknown name would be stored as. `confirmation` is a question of yes or no.
  constructor({ error, question, confirmation }) {
    super(error);
    this.question = question;
    this.confirmation = confirmation;
  }
}

// Another start of pstn-review has this port now, perhaps with another database.
export class ExpiredLinkError extends Error {
  message = "This page is from an earlier start of pstn-review. Open the link that it printed last.";
}

async function fetchOrThrow(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Error("pstn-review does not answer. If it has stopped, start it again and open its new link.");
  });
  if (response.ok) return response;
  if (response.status === 401) throw new ExpiredLinkError();
  const isJson = response.headers.get("Content-Type") === "application/json";
  const body = isJson ? await response.json() : { error: await response.text() };
  throw response.status < 500 ? new RefusedError(body) : new Error(body.error);
}

export async function getJson(path) {
  const response = await fetchOrThrow(`api/${path}`);
  return response.json();
}

export async function postJson(path, body) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetchOrThrow(`api/${path}`, options);
  return response.json();
}

// Returns an image that is ready to be shown, or throws the reason why there is none.
export async function loadPicture(src, alt = "") {
  const image = element("img", { src, alt, draggable: false });
  try {
    await image.decode();
  } catch {
    await fetchOrThrow(src); // An image does not tell what the server said.
    throw new Error("The picture is damaged.");
  }
  return image;
}
