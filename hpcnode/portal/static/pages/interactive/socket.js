// A WebSocket into a job.

import { csrfToken, route } from "../../lib/api.js";

const CLOSED_IN_ORDER = 1000;

/** `onEnd` gets what to tell the user: `usual` if the far end just ended. */
export function openSocket(path, query, usual, onEnd) {
  const socket = new WebSocket(location.origin.replace("http", "ws") + route(path, { ...query, csrf: csrfToken() }));
  socket.binaryType = "arraybuffer";
  socket.addEventListener("close", ({ code, reason }) => {
    const broken = { message: "The connection was lost or refused.", remedy: "Check that you are still signed in." };
    onEnd(reason ? { message: reason } : code === CLOSED_IN_ORDER ? { message: usual } : broken);
  });
  return socket;
}

export const NO_LIBRARY = {
  message: "The script for this could not be loaded.",
  remedy: "Reload the page. If that does not help, the portal was installed without its scripts: tell an administrator.",
};
