// An example of each step, written for the columns and models at hand, and where it goes in a recipe's text.

import { h, onPress } from "../../lib/dom.js";
import { monitor } from "../../lib/monitor.js";
import { openDialog } from "../../parts/dialogs.js";
import { placeholderFor } from "../new-batch/settings.js";

const quoted = (text) => (/^[a-z_][\w./-]*$/i.test(text) ? text : JSON.stringify(text));
const asking = (before, column, after = "") => JSON.stringify(before + placeholderFor(column) + after);
const scorer = () => monitor.models.find((model) => model.encoder?.task === "scores")?.id ?? "a-classifier";

// Each takes the column to read, as it is and as YAML, and the latest list. A service runs no `call`.
const STEPS = {
  "Ask a model": {
    "generate: write text": (column) => [
      "generate:",
      "into: answer",
      `prompt: ${asking("Explain this: ", column)}`,
      "max_tokens: 128",
    ],
    "decide: choose a label": (column) => [
      "decide:",
      "into: mood",
      `prompt: ${asking("", column, "\nIs this positive or negative?")}`,
      "labels: [positive, negative]",
    ],
    "decide: a judge, with tests": (column, key) => [
      "decide:",
      "into: is_question",
      `prompt: ${asking("Text: ", column, "\nIs this text a question? Yes or no?")}`,
      "tests:",
      `  - {is: yes, row: {${key}: "Why is the sky blue?"}}`,
      `  - {is: no, row: {${key}: "The sky is blue."}}`,
    ],
    "decide: learn labels from a few answers": (column, key) => [
      "decide:",
      "into: label",
      `prompt: ${asking("", column, "\nIs this positive or negative?")}`,
      "labels: [positive, negative]",
      `learn: {text: ${key}, ask: 200}`,
    ],
    "converse: a conversation": (column) => [
      "converse:",
      "into: chat",
      `start: ${asking("", column)}`,
      "user: You are curious. Each of your messages is one short question.",
      "assistant: You are a helpful assistant. Answer briefly.",
      "turns: 2",
      "max_tokens: 128",
    ],
    "reduce: one answer to a list": (_, __, list) => [
      "reduce:",
      `column: ${list}`,
      "into: summary",
      `prompt: "Sum these up:\\n- {{ ${list} | join('\\n- ') }}"`,
      "max_tokens: 128",
    ],
  },
  "Use an encoder": {
    "embed: a vector": (_, key) => [`embed: {text: ${key}, into: embedding}`],
    "classify: a class or a score": (_, key) => [`classify: {text: ${key}, into: class, model: ${quoted(scorer())}}`],
  },
  "Leave rows out": {
    "keep: by a condition": (column) => [
      `keep: ${JSON.stringify(`${placeholderFor(column).slice(3, -3)} | length > 20`)}`,
    ],
    "distinct: no repeats": (_, key) => [`distinct: {column: ${key}, near: 0.8}`],
    "distinct: no paraphrases": (_, key) => [`distinct: {column: ${key}, meaning: 0.9}`],
    "distinct: none of another file": (_, key) => [`distinct: {column: ${key}, against: {file: test.csv}}`],
    "pick: the best of each group": (_, key) => [`pick: {group: ${key}, by: score}`],
  },
  "Shape rows": {
    "sample: draw columns": () => ["sample:", "columns: {reader: [a child, an expert]}"],
    "chunk: cut a long text": (_, key) => [`chunk: {column: ${key}, into: passage, tokens: 300}`],
    "set: a new column": (column) => [
      `set: {words: ${JSON.stringify(placeholderFor(column).replace(/ }}$/, ".split() }}"))}}`,
    ],
    "explode: a row for each item": (_, __, list) => [`explode: {column: ${list}, into: item}`],
    "group: gather rows into a list": (_, key) => [`group: {collect: {${key}: items}}`],
    "split: train and test": (_, key) => [`split: {into: split, group: ${key}, shares: {train: 9, test: 1}}`],
  },
};
const EXAMPLES = Object.assign({}, ...Object.values(STEPS));
// Of the steps that make a text, and of those that make a list.
const MADE_TEXT = /\b(?:generate|reduce|chunk|explode):(?:(?!\n *- \w+:)[^])*?\binto: *(\w+)/g;
const MADE_LIST = /\bcollect: *\{[^}]*: *(\w+) *\}|(\w+): "[^"\n]*\.split\(/g;

/** `inputColumns` gives their names. */
export function newStepButton(editor, inputColumns) {
  function choose() {
    const button = (name) => h("button.small", { type: "button", "data-step": name }, name);
    const group = ([title, steps]) =>
      h("div.stack.step-kinds", h("h3", title), h("div.actions", Object.keys(steps).map(button)));
    const dialog = openDialog(
      "Add a step",
      h("p.muted", "It goes last, as an example to change."),
      Object.entries(STEPS).map(group),
    );
    dialog.classList.add("wide");
    onPress(dialog, "step", (name) => {
      dialog.close();
      add(EXAMPLES[name]);
    });
  }

  function add(example) {
    const [text, columns] = [editor.read(), inputColumns()];
    const last = (pattern) => [...text.matchAll(pattern)].at(-1)?.slice(1).find(Boolean);
    const column = last(MADE_TEXT) ?? columns.find((name) => /^(text|prompt)$/i.test(name)) ?? columns[0] ?? "text";
    editor.insert(...placed(text, example(column, quoted(column), last(MADE_LIST) ?? "items")));
  }

  return h("button.small", { type: "button", onclick: choose }, "Add a step");
}

/** After the last step, and indented like the first. Gives the place and the text. */
function placed(text, [first, ...fields]) {
  const steps = /^steps:.*(\n(?:[ #-].*)?)*/m.exec(text);
  const indent = /^( *)- /m.exec(steps?.[0] ?? "")?.[1] ?? "  ";
  const step = [`${indent}- ${first}`, ...fields.map((line) => `${indent}    ${line}`)].join("\n");
  if (steps) return [steps.index + steps[0].trimEnd().length, `\n${step}`];
  return [text.length, `${/[^\n]$/.test(text) ? "\n" : ""}steps:\n${step}\n`];
}
