// Repeats a refresh without taking much CPU from the workers, which may share the machine.

import { isAbort } from "./api.js";

const REST_PER_WORK = 4;
const REST_AFTER_ERROR_MS = 2000;
const LONGEST_REST_MS = 10_000;

/**
 * Calls `refresh` until `signal` is aborted, less often if it is slow or the tab is hidden.
 * `report` gets each call's error, or null. Returns a function that asks for a refresh now.
 */
export function poll(refresh, { everyMs, signal, report }) {
  let wake = () => {};
  let isWanted = false;
  const refreshNow = () => {
    isWanted = true;
    wake();
  };
  const rest = (ms) =>
    new Promise((resolve) => {
      wake = resolve;
      setTimeout(resolve, isWanted ? 0 : ms);
    });

  async function repeat() {
    let earlierWorkMs = 0;
    while (!signal?.aborted) {
      isWanted = false;
      const beganMs = performance.now();
      let leastRestMs = everyMs;
      try {
        await refresh();
        report(null);
      } catch (error) {
        if (!isAbort(error)) report(error);
        leastRestMs = REST_AFTER_ERROR_MS;
      }
      // One slow call is no trend: it may have waited for the user to type the key.
      const workMs = performance.now() - beganMs;
      const restMs = Math.min(LONGEST_REST_MS, REST_PER_WORK * Math.min(workMs, earlierWorkMs));
      earlierWorkMs = workMs;
      await rest(document.hidden ? LONGEST_REST_MS : Math.max(leastRestMs, restMs));
    }
  }

  document.addEventListener("visibilitychange", refreshNow, { signal });
  // The caller is still being built, and `refresh` may use what it has yet to define.
  queueMicrotask(repeat);
  return refreshNow;
}
