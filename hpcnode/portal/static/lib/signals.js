// What one part of the portal tells all others.

import { useEffect } from "./ui.js";

function signal() {
  const listeners = new Set();
  return {
    send: (value) => [...listeners].forEach((listener) => listener(value)),
    listen(listener) {
      listeners.add(listener);
      return () => listeners.delete(listener);
    },
  };
}

export const changed = signal(); // the user did something, so what is shown is out of date
export const drafted = signal(); // a form's values changed, with the draft's key
export const signedOut = signal(); // a request found no session
export const toasted = signal(); // a short message, with its tone

export function useSignal(source, listener) {
  useEffect(() => source.listen(listener), []);
}
