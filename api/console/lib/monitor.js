// Watches the service for as long as the page is open, so the speed chart has no gap after a visit to another view.

import { get } from "./api.js";
import { poll } from "./poll.js";

export const HISTORY_MS = 10 * 60_000;
const TIMEOUT_MS = 10_000;

export const monitor = {
  workers: null, // until the first answer
  models: [],
  speeds: [], // { timeMs, tokensPerS }, oldest first
  error: null,
  redisError: null,
};

const changes = new EventTarget();

/** Calls `show` now and after each refresh, until `signal` is aborted. */
export function watchMonitor(show, signal) {
  changes.addEventListener("change", show, { signal });
  show();
}

export function startMonitor() {
  const reportAs = (name) => (error) => {
    monitor[name] = error;
    changes.dispatchEvent(new Event("change"));
  };
  poll(refreshWorkers, { everyMs: 1000, report: reportAs("error") });
  poll(checkRedis, { everyMs: 5000, report: reportAs("redisError") });
}

async function refreshWorkers() {
  const workers = (await get("v1/workers", { timeoutMs: TIMEOUT_MS })).data;
  const ids = (list) => list?.map((worker) => worker.id).join();
  if (ids(workers) !== ids(monitor.workers)) monitor.models = (await get("v1/models", { timeoutMs: TIMEOUT_MS })).data;
  const timeMs = Date.now();
  const tokensPerS = workers.reduce((sum, worker) => sum + (worker.load.tokens_per_s ?? 0), 0);
  monitor.workers = workers;
  monitor.speeds = [...monitor.speeds.filter((speed) => speed.timeMs > timeMs - HISTORY_MS), { timeMs, tokensPerS }];
}

async function checkRedis() {
  await get("ready", { timeoutMs: TIMEOUT_MS }).catch((error) => {
    if (error.code === "redis_unavailable") throw error;
  });
}
