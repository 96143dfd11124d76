// What was typed into a form outlives a reload, another page and an expired session.

import { drafted } from "./signals.js";
import { useLayoutEffect, useState } from "./ui.js";
import { useViewer } from "./viewer.js";

const PREFIX = "hpcnode.draft.";

// Not in the form itself: an upload may end after its page was left, or opened anew.
const drafts = new Map();

function read(key) {
  if (!drafts.has(key)) drafts.set(key, JSON.parse(sessionStorage.getItem(key)) ?? {});
  return drafts.get(key);
}

function store(key, changes) {
  try {
    sessionStorage.setItem(key, JSON.stringify(changes));
  } catch {
    // The browser's room for it is full. The form itself still holds it all.
  }
}

/**
 * The form's values, a function that changes some, and one that goes back to `initial`.
 * What stays `inMemory` is never written down, so a reload loses it.
 */
export function useDraft(name, initial, { inMemory } = {}) {
  const { user } = useViewer();
  const [key] = useState(() => PREFIX + JSON.stringify([user, name])); // an open dialog's title may change
  const [, redraw] = useState();
  useLayoutEffect(() => drafted.listen((which) => which === key && redraw({})), []);

  /** An upload that ends later gives a function, since the values may have changed by then. */
  function change(more) {
    const given = typeof more === "function" ? more({ ...initial, ...read(key) }) : more;
    drafts.set(key, { ...read(key), ...given });
    if (!inMemory) store(key, read(key));
    drafted.send(key);
  }

  function discard() {
    drafts.delete(key);
    sessionStorage.removeItem(key);
    drafted.send(key);
  }

  return [{ ...initial, ...read(key) }, change, discard];
}

/** The next person at this browser should not find them. */
export function discardAllDrafts() {
  drafts.clear();
  for (const key of Object.keys(sessionStorage)) {
    if (key.startsWith(PREFIX)) sessionStorage.removeItem(key);
  }
}
