// What was typed into a form outlives a reload, another page and an expired session.

import { useRef, useState } from "./ui.js";
import { useViewer } from "./viewer.js";

const PREFIX = "hpcnode.draft.";

function store(key, changes) {
  try {
    sessionStorage.setItem(key, JSON.stringify(changes));
  } catch {
    // The browser's room for it is full. The form itself still holds it all.
  }
}

/** The form's values, a function that changes some, and one that goes back to `initial`. */
export function useDraft(name, initial) {
  const key = PREFIX + JSON.stringify([useViewer().user, name]);
  const [changes, setChanges] = useState(() => JSON.parse(sessionStorage.getItem(key)) ?? {});
  const latest = useRef(changes);

  /** An upload that ends later gives a function, since the values may have changed by then. */
  function change(more) {
    const given = typeof more === "function" ? more({ ...initial, ...latest.current }) : more;
    latest.current = { ...latest.current, ...given };
    store(key, latest.current);
    setChanges(latest.current);
  }

  function discard() {
    latest.current = {};
    sessionStorage.removeItem(key);
    setChanges(latest.current);
  }

  return [{ ...initial, ...changes }, change, discard];
}

/** The next person at this browser should not find them. */
export function discardAllDrafts() {
  for (const key of Object.keys(sessionStorage)) {
    if (key.startsWith(PREFIX)) sessionStorage.removeItem(key);
  }
}
