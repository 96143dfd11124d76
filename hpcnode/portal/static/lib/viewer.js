// Who is signed in, with the notice and the faults that they should see.

import { createContext, useContext } from "./ui.js";

export const Viewer = createContext(null);

/** These only decide what is offered. The head decides what is allowed. */
export function useViewer() {
  const session = useContext(Viewer);
  return {
    ...session,
    isStaff: session.is_admin || session.is_operator,
    mayRead: (job) => session.is_admin || job.owner === session.user,
  };
}
