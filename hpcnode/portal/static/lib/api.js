// Requests to the portal's HTTP interface.

import { queryText } from "./address.js";
import { setClock } from "./format.js";
import { signedOut } from "./signals.js";

const CSRF_KEY = "hpcnode.csrf";
const SHARED_SECONDS = 2; // how old an answer may be, which the portal then shares among pages
const AFTER_WRITE_MILLISECONDS = 3000;

let wroteAt = -Infinity;
let pollSeconds = 0;

export class ApiError extends Error {
  /** `status` is 0 if no answer came. */
  constructor(status, { cause, remedy } = {}) {
    super(cause ?? (status ? `The portal answered with status ${status}.` : "The portal does not answer."));
    this.status = status;
    this.remedy = remedy ?? (status ? "" : "Check your connection, and try again.");
    this.isOutage = [0, 502, 503, 504].includes(status);
  }
}

/** `path` is a list of parts, which may be any text. */
export function route(path, query = {}) {
  return `/api/v1/${path.map(encodeURIComponent).join("/")}${queryText(query)}`;
}

export function csrfToken() {
  return localStorage.getItem(CSRF_KEY) ?? "";
}

export function keepCsrfToken(token) {
  localStorage.setItem(CSRF_KEY, token);
}

function refusal(status, body) {
  if (status === 401) signedOut.send();
  return new ApiError(status, body ?? {});
}

async function request(url, { headers, ...options }) {
  let response;
  try {
    response = await fetch(url, { cache: "no-store", headers: { "X-CSRF-Token": csrfToken(), ...headers }, ...options });
  } catch {
    throw new ApiError(0);
  }
  setClock(response.headers.get("Date"));
  pollSeconds = Number(response.headers.get("X-Poll-Interval") ?? pollSeconds);
  if (!response.ok) throw refusal(response.status, await response.json().catch(() => null));
  return response;
}

/** The portal asks for longer pauses when many pages are open. */
export function leastPause() {
  return pollSeconds;
}

/** What the user did may still be taking effect. */
export function isAfterWrite() {
  return performance.now() - wroteAt < AFTER_WRITE_MILLISECONDS;
}

function read(url, signal) {
  return request(url, { signal, headers: { "Cache-Control": isAfterWrite() ? "no-cache" : `max-age=${SHARED_SECONDS}` } });
}

export async function get(url, signal) {
  return (await read(url, signal)).json();
}

/** One page of a list, and the URL of the next, if there is one. */
export async function getPage(url, signal) {
  const response = await read(url, signal);
  const next = response.headers.get("Link")?.match(/<([^>]*)>;\s*rel="next"/)?.[1];
  // Behind a proxy the link may name another host, so only its query counts.
  return { rows: await response.json(), next: next && url.split("?")[0] + new URL(next, location).search };
}

/** The first pages of a list, until they have `most` rows. */
export async function getSome(url, most, signal) {
  const all = { rows: [], next: url };
  while (all.next && all.rows.length < most) {
    const page = await getPage(all.next, signal);
    all.rows = all.rows.concat(page.rows);
    all.next = page.next;
  }
  return all;
}

export async function send(method, url, body, { onlyReads, ...options } = {}) {
  const headers = { ...(body && { "Content-Type": "application/json" }), ...options.headers };
  try {
    const response = await request(url, { ...options, method, headers, body: body && JSON.stringify(body) });
    return response.status === 204 ? null : await response.json();
  } finally {
    if (!onlyReads) wroteAt = performance.now();
  }
}

export function post(url, body = {}, options = {}) {
  return send("POST", url, body, options);
}

/** Sends a file's bytes. `fetch` cannot tell how far it has come, so this is the older interface. */
export function upload(url, file, onProgress = () => {}) {
  return new Promise((resolve, reject) => {
    const sending = new XMLHttpRequest();
    sending.open("POST", url);
    sending.responseType = "json";
    sending.setRequestHeader("X-CSRF-Token", csrfToken());
    sending.setRequestHeader("Content-Type", "application/octet-stream");
    sending.upload.onprogress = (event) => onProgress(event.loaded);
    sending.onerror = () => reject(new ApiError(0));
    sending.onload = () => (sending.status < 300 ? resolve(sending.response) : reject(refusal(sending.status, sending.response)));
    sending.send(file);
  });
}

/** Does `work` for each of several things. One that is refused does not stop the rest. */
export async function forEach(things, work) {
  const errors = [];
  for (const thing of things) await work(thing).catch((error) => errors.push(error));
  if (!errors.length) return;
  const [first] = errors;
  if (things.length > 1) first.message = `${errors.length} of ${things.length} were refused. ${first.message}`;
  throw first;
}
