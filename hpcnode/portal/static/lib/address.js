// All that a page shows is named after the # of its address, so it can be shared and reloaded.

import { useEffect, useState } from "./ui.js";

/** `path` is a list of parts. Values of `query` that are empty are left out. */
export function address(path, query = {}) {
  return `#/${path.map(encodeURIComponent).join("/")}${queryText(query)}`;
}

export function queryText(query) {
  const given = Object.entries(query).filter(([, value]) => ![undefined, null, "", false].includes(value));
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

function decoded(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part; // a stray % in an address that was typed
  }
}

export function currentAddress() {
  const [, path, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  return {
    path: path.split("/").filter(Boolean).map(decoded),
    query: Object.fromEntries(new URLSearchParams(query)),
  };
}

export function go(path, query) {
  location.hash = address(path, query);
}

/** Filters change in place, so that Back leaves the page and does not undo each letter. */
export function changeQuery(changes) {
  const { path, query } = currentAddress();
  history.replaceState(null, "", address(path, { ...query, ...changes }));
  dispatchEvent(new HashChangeEvent("hashchange"));
}

export function useAddress() {
  const [current, setCurrent] = useState(currentAddress);
  useEffect(() => {
    const follow = () => setCurrent(currentAddress());
    follow();
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);
  return current;
}
