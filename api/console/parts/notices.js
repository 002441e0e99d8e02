// Messages, and what stands in for content that is missing.

import { h, patch } from "../lib/dom.js";

/** `tone` is "info", "warn" or "bad". */
export function notice(tone, message) {
  return h(`p.notice.${tone}`, withCode(message));
}

/** The service's messages put names in backticks. */
export function withCode(message) {
  return message.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", part) : part));
}

/** A place for the latest error of an action. `show(null)` clears it. */
export function errorSlot() {
  const element = h("div.slot", { role: "alert" });
  const show = (error) => patch(element, error && notice("bad", error.message));
  // The banner already says these.
  const showOfPoll = (error) => show(["unreachable", "database_unavailable"].includes(error?.code) ? null : error);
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
