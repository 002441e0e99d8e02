// The fields of a new batch. Together they read as the API's `dataset` object.

import { h, onPress, patch } from "../../lib/dom.js";
import { card } from "../../parts/blocks.js";
import { field, fieldGrid, offer, readFields, writeFields } from "../../parts/fields.js";
import { answerSettings } from "./answers.js";

const INPUT_FORMATS = ["csv", "tsv", "xlsx", "jsonl", "json", "parquet", "text"];
const JINJA_NAMES =
  /^(row|self|true|false|none|not|and|or|in|is|if|else|loop|range|dict|lipsum|cycler|joiner|namespace)$/i;

/** `onLearning` is told whether a learner labels the rows, whenever that may have changed. */
export function batchSettings(onLearning) {
  const columns = h("div.tags.slot", { role: "group", "aria-label": "Columns" });
  const reading = readingFields();
  const prompt = card("2. Prompt", null, h("div.stack.padded", columns, promptFields()));
  const checks = h("div.stack", checkFields());
  const limit = fieldGrid(field("number", "limit", "First rows only", { placeholder: "all" }));
  const amount = card("4. How many, and which to keep", null, h("div.stack.padded", limit, checks));
  const answers = answerSettings((isLabelling, isLearning) => {
    checks.hidden = isLabelling;
    onLearning(isLearning);
  });
  const own = [reading, prompt, amount];
  onPress(columns, "column", (name) => insertColumn(prompt.querySelector("[name=template]"), name));

  return {
    reading,
    cards: [prompt, card("3. Answers", null, answers.element), amount],
    read: () => Object.assign({}, ...own.map(readFields), answers.read()),
    write(dataset) {
      for (const part of own) writeFields(part, dataset);
      answers.write(dataset);
    },
    showColumns(names) {
      patch(columns, columnChips(names));
      answers.showColumns(names);
      offer(checks.querySelector("[name=balance]"), [["", "none"], ...names.map((name) => [name, name])]);
    },
    showForOpenAi(isOpenAi) {
      for (const part of own) part.hidden = isOpenAi;
      answers.showForOpenAi(isOpenAi);
    },
  };
}

/** Buttons with `data-column`. */
export function columnChips(names) {
  const chip = (name) =>
    h("button.tag", { type: "button", "data-column": name, title: "Insert into the template" }, name);
  return [names.length > 0 && h("span.muted", "Columns"), names.map(chip)];
}

export function insertColumn(template, name) {
  template.setRangeText(placeholderFor(name), template.selectionStart, template.selectionEnd, "end");
  template.focus();
  template.dispatchEvent(new Event("input", { bubbles: true }));
}

export function placeholderFor(column) {
  const isPlainName = /^[a-z_]\w*$/i.test(column) && !JINJA_NAMES.test(column);
  return isPlainName ? `{{ ${column} }}` : `{{ row[${JSON.stringify(column)}] }}`;
}

export function readingFields() {
  const auto = { placeholder: "detect" };
  return h(
    "details",
    { "data-of": "file" },
    h("summary", "How to read it"),
    fieldGrid(
      field("choice", "input_format", "File format", {
        options: [["", "detect"], ...INPUT_FORMATS.map((name) => [name, name])],
      }),
      field("text", "encoding", "Encoding", auto),
      field("text", "delimiter", "Delimiter", auto),
      field("number", "header_row", "Header row", auto),
      field("text", "sheet", "Sheet", auto),
      field("text", "prompt_column", "Prompt column", auto),
      field("flag", "no_header", "No header"),
      field("flag", "skip_invalid", "Skip bad lines", { "data-of": "upload" }),
      field("flag", "own_output", "Promptmill wrote it", {
        hint: "An unchanged CSV or TSV output reads back exactly.",
      }),
      field("flag", "ignore_row_settings", "Ignore row settings", { hint: "Columns such as temperature are data." }),
      field("flag", "force_row_settings", "Force row settings", { hint: "They are settings, whatever they hold." }),
    ),
  );
}

function promptFields() {
  return [
    field("prose", "template", "Template", {
      rows: 4,
      placeholder: "Explain {{ topic }} in two sentences.",
      hint: "Jinja. Press a column to insert it. Leave this empty if the file has a prompt or messages column.",
    }),
    field("prose", "system", "System prompt", { rows: 2, placeholder: "optional" }),
    h(
      "details",
      h("summary", "Raw text and conversations"),
      fieldGrid(
        field("flag", "raw", "Raw text", { hint: "Without the chat template." }),
        field("flag", "replace_final_message", "Replace the last assistant turn"),
        field("flag", "continue_final_message", "Continue the last assistant turn"),
      ),
    ),
  ];
}

function checkFields() {
  const none = { placeholder: "none" };
  return [
    fieldGrid(
      field("number", "samples", "Answers per row", { placeholder: "default" }),
      field("number", "target", "Target rows", none),
      field("number", "max_attempts", "Max attempts", { placeholder: "default" }),
      field("choice", "balance", "Equal shares by", { options: [["", "none"]], "data-of": "file" }),
    ),
    h("small", "With a target, sampling goes on until that many answers are whole, distinct and pass the checks."),
    h(
      "details",
      h("summary", "Checks"),
      fieldGrid(
        field("number", "min_chars", "Min characters", none),
        field("number", "max_chars", "Max characters", none),
        field("number", "near_duplicates", "Max similarity", { placeholder: "such as 0.8", step: 0.05 }),
        field("number", "same_meaning", "Same meaning from", {
          placeholder: "such as 0.9",
          step: 0.01,
          hint: "Rejects paraphrases of an accepted answer. The service needs an embedding model.",
        }),
        field("lines", "must_match", "Must match", { rows: 2, hint: "Regular expressions, one a line." }),
        field("lines", "must_not_match", "Must not match", { rows: 2 }),
      ),
    ),
  ];
}
