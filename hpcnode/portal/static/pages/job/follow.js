// Data about a job, which is asked for only as long as it can change.

import { get, route } from "../../lib/api.js";
import { OFTEN, ONCE, useLoaded } from "../../lib/live.js";
import { hasEnded } from "./verbs.js";

/** A change of pace asks once more, so the last answer is from after the job's end. */
export function paceOf(job, every = OFTEN) {
  return hasEnded(job) ? ONCE : every;
}

/** One of the job's own routes, unless `isWanted` is false. */
export function useAbout(job, path, { isWanted = true, every, query } = {}) {
  const url = route(["jobs", job.id, ...path], query);
  return useLoaded(isWanted ? url : null, (signal) => get(url, signal), paceOf(job, every));
}
