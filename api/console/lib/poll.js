// Repeats a refresh without taking much CPU from the workers, which may share the machine.

import { isAbort } from "./api.js";

const REST_PER_WORK = 4;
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
    while (!signal?.aborted) {
      isWanted = false;
      const beganMs = performance.now();
      try {
        await refresh();
        report(null);
      } catch (error) {
        if (!isAbort(error)) report(error);
      }
      const restMs = Math.min(LONGEST_REST_MS, REST_PER_WORK * (performance.now() - beganMs));
      await rest(document.hidden ? LONGEST_REST_MS : Math.max(everyMs, restMs));
    }
  }

  document.addEventListener("visibilitychange", refreshNow, { signal });
  // The caller is still being built, and `refresh` may use what it has yet to define.
  queueMicrotask(repeat);
  return refreshNow;
}
