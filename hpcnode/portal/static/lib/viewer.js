// The cluster as the signed-in user sees it: the object of `hpcnode cluscfg view`.

import { createContext, useContext } from "./ui.js";

export const Viewer = createContext(null);

/** These only decide what is offered. The head decides what is allowed. */
export function useViewer() {
  const cluster = useContext(Viewer);
  return {
    ...cluster,
    isStaff: cluster.is_admin || cluster.is_operator,
    mayRead: (job) => cluster.is_admin || job.owner === cluster.user,
  };
}
