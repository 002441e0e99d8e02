// The small pieces that views are made of.

import { h } from "../lib/dom.js";
import { words } from "../lib/format.js";

const TONES = {
  good: ["completed", "accepted"],
  busy: ["validating", "in_progress", "finalizing", "running"],
  warn: ["expired", "cancelling", "rejected", "stalled"],
  bad: ["failed"],
};

export function badge(status, label = words(status)) {
  return h("span.badge", { class: Object.keys(TONES).find((tone) => TONES[tone].includes(status)) }, label);
}

export function card(title, tools, ...body) {
  return h("section.card", { "aria-label": title }, h("header", h("h2", title), tools), body);
}

export function figure(label, value, detail) {
  return h("div.figure", h("dt", label), h("dd", h("strong", value), detail && h("span", detail)));
}

/** Pairs of a label and a value. */
export function facts(pairs) {
  return h(
    "dl.facts",
    pairs.map(([label, value]) => h("div", h("dt", label), h("dd", value))),
  );
}

/** Someone's own text, with its line breaks and its own direction of writing. */
export function userText(text, label) {
  return h("div.passage", label && h("span.label", label), h("div.text", { dir: "auto" }, text));
}

/** One of a pager's. The parent handles `data-turn` through `onPress`. */
export function turnButton(label, canTurn, turn = label) {
  return h("button.small", { "data-turn": turn, "aria-disabled": String(!canTurn) }, label);
}

/** Like a group of radio buttons. The parent handles `data-NAME` through `onPress`. */
export function switches(name, options, chosen) {
  return options.map(([value, label]) =>
    h("button", { type: "button", [`data-${name}`]: value, "aria-pressed": String(value === chosen) }, label),
  );
}
