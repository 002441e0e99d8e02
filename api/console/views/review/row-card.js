// One row, and the labels to choose from, by key, by search or by a press.

import { fill, h, onPress, patch } from "../../lib/dom.js";
import { count, excerpt } from "../../lib/format.js";
import { asText } from "../../lib/json.js";
import { badge, card, facts, userText } from "../../parts/blocks.js";
import { notice } from "../../parts/notices.js";

const KEYS = [..."123456789"];
const SHOWN_LABELS = 100;

/** `actions` are `answer(label)`, `addLabel(label)`, `skip()` and `undo()`. */
export function rowCard(signal, actions) {
  const [about, contents] = [h("div.actions"), h("div.stack.review-row", { "aria-live": "polite" })];
  const choices = h("div.review-labels", { role: "group", "aria-label": "Labels" });
  const search = h("input", { type: "search", "aria-label": "Search labels", oninput: drawChoices, onkeydown: pick });
  const tool = (action, key, label) =>
    h("button", { type: "button", "data-do": action, "aria-keyshortcuts": key.name }, keyCap(key.shown), label);
  const undo = tool("undo", { name: "ArrowLeft", shown: "←" }, "Undo");
  const skip = tool("skip", { name: "ArrowRight", shown: "→" }, "Skip");
  const answering = h("div.stack", choices);
  const tools = h("div.review-tools", undo, search, skip);
  const element = card("Row", about, h("div.stack.padded", contents, tools, answering));
  let [row, labels, isScale, keyed] = [null, [], false, new Map()];

  /** The keys of a row stay as they were first shown, so that none changes under a finger. */
  function show(next, review) {
    [row, labels, isScale] = [next, review.labels, Boolean(review.dataset.scale)];
    keyed = keysFor(labels, row.suggestions, isScale);
    search.placeholder = isScale ? "Type to find a score" : "Type to find or add a label";
    patch(about, row.drawn === "random" && badge("running", "Drawn at random"));
    fill(contents, rowParts(row));
    begin();
  }

  function showNone(...reason) {
    const hadRow = row !== null;
    row = null;
    patch(about);
    patch(contents, reason);
    if (hadRow || !answering.hidden) begin();
  }

  function begin() {
    const hadFocus = element.contains(document.activeElement);
    search.value = "";
    search.disabled = answering.hidden = !row;
    skip.ariaDisabled = String(!row);
    drawChoices();
    // The button that had it may now stand for another label.
    if (hadFocus) contents.focus({ preventScroll: true });
  }

  function drawChoices() {
    const typed = search.value.trim();
    const keyOf = new Map([...keyed].map(([key, label]) => [label, key]));
    const first = labels.length > KEYS.length && !isScale ? [...keyed.values()] : [];
    const found = matching([...new Set([...first, ...labels])], typed);
    const choice = (label, index) => {
      const key = typed ? index === 0 && "Enter" : keyOf.get(label);
      const isLikeliest = !typed && label === row?.suggestions[0];
      const attributes = {
        type: "button",
        "data-label": label,
        "aria-keyshortcuts": key,
        title: isLikeliest && "The likeliest",
      };
      return h(isLikeliest ? "button.likeliest" : "button", attributes, key && keyCap(key), h("bdi", label));
    };
    const isNew = typed && !isScale && !found.some((label) => plain(label) === plain(typed));
    patch(
      choices,
      found.slice(0, SHOWN_LABELS).map(choice),
      found.length > SHOWN_LABELS && h("small", `and ${count(found.length - SHOWN_LABELS)} more`),
      isNew && h("button.quiet", { type: "button", "data-new": typed }, `Add the label “${excerpt(typed, 60)}”`),
    );
  }

  function pick(event) {
    if (event.isComposing) return;
    if (event.key === "Escape") begin();
    if (event.key === "Enter" && search.value.trim()) choices.querySelector("[data-label]")?.click();
  }

  function pressKey(event) {
    const isElsewhere =
      event.target.closest?.("input, textarea, select, dialog") &&
      !(event.target === search && !search.value && event.key.startsWith("Arrow"));
    if (isElsewhere || event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
    if (event.key === "ArrowLeft") undo.click();
    else if (!row) return;
    else if (event.key === "ArrowRight") actions.skip();
    else if (keyed.has(event.key)) actions.answer(keyed.get(event.key));
    else if (event.key === "/") search.focus();
    else return /^\S$/u.test(event.key) && search.focus(); // which then gets the character
    event.preventDefault();
  }

  // The second half of a double click would answer a row that nobody has read.
  const once = (act) => (value, event) => event.detail < 2 && act(value);
  onPress(choices, "label", once(actions.answer));
  onPress(choices, "new", once(actions.addLabel));
  onPress(
    tools,
    "do",
    once((action) => actions[action]()),
  );
  document.addEventListener("keydown", pressKey, { signal });
  contents.tabIndex = -1;
  return { element, show, showNone, allowUndo: (isAllowed) => (undo.ariaDisabled = String(!isAllowed)) };
}

function keyCap(key) {
  return h("kbd", { "aria-hidden": "true" }, key);
}

/** A few labels keep their keys from row to row. Of many, the likeliest get them. */
function keysFor(labels, suggestions, isScale) {
  const isDigit = (label) => /^\d$/.test(label);
  if (labels.every(isDigit)) return new Map(labels.map((label) => [label, label]));
  if (isScale) return new Map(); // or the 1 of 10 would be an answer
  const keyed = labels.length > KEYS.length ? suggestions : labels;
  return new Map(keyed.slice(0, KEYS.length).map((label, index) => [KEYS[index], label]));
}

function plain(text) {
  return text
    .normalize("NFKD")
    .replace(/\p{M}/gu, "")
    .toLowerCase()
    .replace(/[\s_]+/g, " ")
    .trim();
}

/** Those with every typed word: the label itself first, then those that begin so. */
function matching(labels, typed) {
  if (!typed) return labels;
  const wanted = plain(typed);
  const rank = (label) => (plain(label) === wanted ? 0 : plain(label).startsWith(wanted) ? 1 : 2);
  const found = labels.filter((label) => wanted.split(" ").every((word) => plain(label).includes(word)));
  return found.sort((one, other) => rank(one) - rank(other));
}

function rowParts({ text, is_cut: isCut, cells }) {
  const others = Object.entries(cells).map(([name, cell]) => [name, excerpt(asText(cell ?? ""))]);
  return [
    userText(text),
    isCut && notice("info", "This is the beginning of a longer text."),
    others.length > 0 && h("details", h("summary", "Other columns"), facts(others)),
  ];
}
