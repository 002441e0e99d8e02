// Watches the service for as long as the page is open, so the speed chart has no gap after a visit to another view.

import { get } from "./api.js";
import { poll } from "./poll.js";

const HISTORY_MS = 10 * 60_000;
const TIMEOUT_MS = 10_000;
const STALL_SHOWN_MS = 5000; // views look more often than this

export const monitor = {
  workers: null, // until the first answer
  models: [],
  speeds: [], // { timeMs, tokensPerS }, oldest first. The speed is null while the service is away.
  error: null, // while it is set, all else is as it was last seen
  redisError: null,
};

const changes = new EventTarget();
let stallSeenAtMs = -Infinity;

/** A view calls it each time that it finds work which cannot go on. */
export function noteStall() {
  stallSeenAtMs = performance.now();
}

export function isStalled() {
  return performance.now() - stallSeenAtMs < STALL_SHOWN_MS;
}

/** Why a job on this model would wait, if another model has a worker. Without any, the banner says so. */
export function waitFor(model) {
  if (!monitor.workers?.length || monitor.workers.some((worker) => worker.model === model)) return null;
  noteStall();
  return `No worker serves ${model}. This waits until one is started.`;
}

/** Calls `show` now and after each refresh, until `signal` is aborted. */
export function watchMonitor(show, signal) {
  changes.addEventListener("change", show, { signal });
  show();
}

/** Calls `act` when the service next answers, unless `signal` is aborted first. */
export function onceBack(act, signal) {
  changes.addEventListener("answer", act, { once: true, signal });
}

export function startMonitor() {
  poll(refreshWorkers, { everyMs: 1000, report: noteRefresh });
  poll(checkRedis, { everyMs: 5000, report: (error) => (monitor.redisError = error) });
}

function noteRefresh(error) {
  const timeMs = Date.now();
  const tokensPerS = error ? null : monitor.workers.reduce((sum, worker) => sum + (worker.load.tokens_per_s ?? 0), 0);
  monitor.speeds = [...monitor.speeds.filter((speed) => speed.timeMs > timeMs - HISTORY_MS), { timeMs, tokensPerS }];
  monitor.error = error;
  changes.dispatchEvent(new Event("change"));
  if (!error) changes.dispatchEvent(new Event("answer"));
}

async function refreshWorkers() {
  const workers = (await get("v1/workers", { timeoutMs: TIMEOUT_MS })).data;
  const ids = (list) => list?.map((worker) => worker.id).join();
  if (ids(workers) !== ids(monitor.workers)) monitor.models = (await get("v1/models", { timeoutMs: TIMEOUT_MS })).data;
  monitor.workers = workers;
}

async function checkRedis() {
  await get("ready", { timeoutMs: TIMEOUT_MS }).catch((error) => {
    if (error.code === "redis_unavailable") throw error;
  });
}
