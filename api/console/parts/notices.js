// Messages, and what stands in for content that is missing.

import { h, patch } from "../lib/dom.js";
import { onceBack } from "../lib/monitor.js";

const OUTAGES = ["unreachable", "database_unavailable"];

/** `tone` is "info", "warn" or "bad". */
export function notice(tone, message) {
  return h(`p.notice.${tone}`, withCode(message));
}

/** The service's messages put names in backticks. */
export function withCode(message) {
  return message.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", part) : part));
}

let clearLastFailure = () => {};

/** A place for an error. `show(null)` clears it. Of all actions on the page, only the latest to fail shows its error. */
export function errorSlot() {
  const element = h("div.slot", { role: "alert" });
  let shown = new AbortController();

  function draw(error) {
    shown.abort();
    shown = new AbortController();
    patch(element, error && notice("bad", error.message));
    if (!OUTAGES.includes(error?.code)) return;
    onceBack(() => patch(element, notice("info", "The service was away, and is back. Try again.")), shown.signal);
  }

  function show(error) {
    if (error) {
      clearLastFailure();
      clearLastFailure = () => draw(null);
    }
    draw(error);
  }

  // The banner already tells of an outage, and a poll tries again by itself.
  const showOfPoll = (error) => draw(OUTAGES.includes(error?.code) ? null : error);
  return { element, show, showOfPoll };
}

export function emptyState(title, ...advice) {
  return h("div.empty", h("strong", title), h("p", advice));
}

export function loading() {
  return h("p.empty.loading", "Loading…");
}

export function notFound(error) {
  return emptyState(
    error.message,
    "Check the id; it may have been deleted. ",
    h("a", { href: "#/" }, "Go to the overview"),
  );
}
