// What every view shows: the service's pulse in the top bar, and a banner when nothing can run.

import { h, patch } from "../lib/dom.js";
import { counted, rate } from "../lib/format.js";
import { currentKey, forgetKey } from "../lib/key.js";
import { isStalled, monitor, watchMonitor } from "../lib/monitor.js";
import { notice } from "./notices.js";

export function startShell() {
  const forget = document.getElementById("forget-key");
  forget.addEventListener("click", forgetKey);
  watchMonitor(() => {
    patch(document.getElementById("pulse"), pulse());
    patch(document.getElementById("banner"), banner());
    forget.hidden = currentKey() === null;
  });
}

function pulse() {
  const { error, workers, speeds } = monitor;
  if (error) return h("span.pulse.bad", "Offline");
  if (!workers) return h("span.pulse", "Connecting");
  if (!workers.length) return h("span.pulse.warn", "No workers");
  if (isStalled()) return h("span.pulse.warn", "Work is stalled");
  const { tokensPerS } = speeds.at(-1);
  const speed = h("span.speed", ` · ${tokensPerS ? `${rate(tokensPerS)} tok/s` : "idle"}`);
  return h("span.pulse.good", counted(workers.length, "worker"), speed);
}

function banner() {
  const { error, redisError, workers } = monitor;
  if (error) return notice("bad", `${error.message} This page keeps trying.`);
  if (redisError) return notice("bad", `${redisError.message} Start Redis again, and they will run.`);
  if (workers?.length !== 0) return null;
  return notice(
    "warn",
    "No worker is running, so jobs are accepted and wait. One may still be loading its model: " +
      "check the service's log, or start one with `promptmill worker`.",
  );
}
