// Two prompts or two models over the same few rows. The form stays above the result, ready for the next change.

import { ApiError, post } from "../../lib/api.js";
import { busyButton, h, onPress, patch } from "../../lib/dom.js";
import { watchMonitor } from "../../lib/monitor.js";
import { card } from "../../parts/blocks.js";
import {
  field,
  inFormTerms,
  languageModels,
  leaveOut,
  markInvalid,
  modelField,
  offer,
  readFields,
  writeFields,
} from "../../parts/fields.js";
import { keptDraft, MAX_NAME_CHARS } from "../draft.js";
import { answerSettings, goldField, offerGold } from "../new-batch/answers.js";
import { columnChips, insertColumn, readingFields } from "../new-batch/settings.js";
import { inlineBatch } from "../recipe/inline-batch.js";
import { comparisonCards } from "./result.js";

const AS_A = "same as A";
const PREVIEW_ROWS = 20;

let built;
const theDraft = () => (built ??= newDraft());

export function compareView() {
  return theDraft().visit();
}

/** Replaces the draft with a batch's comparison, and shows it. */
export async function compareDraftFrom(batch) {
  if (await theDraft().fillFrom(batch.input_file_id, batch.settings.request.compare)) location.hash = "#/compare";
}

function newDraft() {
  const result = inlineBatch("Comparison", comparisonCards, (message) =>
    inFormTerms(view, message, { isAboutFile: true }),
  );
  const draft = keptDraft("compare", { onFile: showColumns, result });
  const columns = h("div.tags.slot", { role: "group", "aria-label": "Columns" });
  const [reading, answers] = [readingFields(), answerSettings(() => {}, { isCompared: true })];
  const scoring = h(
    "div.field-pair",
    field("number", "rows", "Rows", { placeholder: "20", min: 1, hint: "Drawn from the whole file." }),
    goldField("A column to score both sides with."),
    judgeField(),
    field("text", "judge_task", "The judge's task", { placeholder: "the prompts", hint: "A template." }),
  );
  const [a, b] = [sideA(), sideB()];
  let lastTemplate = a.querySelector("[name=template]");

  leaveOut(reading, ["ignore_row_settings", "force_row_settings"]);
  leaveOut(answers.element, ["model", "logprobs", "prompt_logprobs"]);
  reading.querySelector(".field-grid").prepend(field("number", "limit", "First rows only", { placeholder: "all" }));
  answers.element.querySelector("[name=seed]").placeholder = "0";

  async function showColumns() {
    const file = draft.file();
    try {
      const request = { dataset: readFields(reading), rows: PREVIEW_ROWS };
      const names = file ? (await post(`v1/files/${file.id}/preview`, request)).columns : [];
      if (file !== draft.file()) return;
      patch(columns, columnChips(names));
      offerGold(scoring, names);
    } catch (error) {
      draft.fail(error, inFormTerms(view, error.message));
    }
  }

  function read() {
    const { others = {}, ...own } = readFields(b);
    if (others?.constructor !== Object)
      throw new ApiError({ message: "`others` must be a JSON object.", param: "compare.b.others" });
    const shared = { ...readFields(reading), ...answers.read() };
    return { a: { ...shared, ...readFields(a) }, b: { ...others, ...own }, ...readFields(scoring) };
  }

  function write(compare) {
    const isOwn = ([name, value]) => ["model", "template", "system"].includes(name) && value !== null;
    const [own, others] = [true, false].map((wanted) =>
      Object.entries(compare.b).filter((entry) => isOwn(entry) === wanted),
    );
    for (const part of [reading, a]) writeFields(part, compare.a);
    answers.write(compare.a);
    writeFields(b, { ...Object.fromEntries(own), others: others.length ? Object.fromEntries(others) : undefined });
    writeFields(scoring, compare);
    showColumns();
  }

  async function start() {
    draft.errors.show(null);
    try {
      const file = draft.requiredFile();
      const name = `Comparison on ${file.filename}`.slice(0, MAX_NAME_CHARS);
      await draft.startResult({ input_file_id: file.id, metadata: { name }, compare: read() });
    } catch (error) {
      const side = { a, b }[/^compare\.([ab])\./.exec(error.param)?.[1]];
      const control = (side && markInvalid(side, error)) || markInvalid(view, error);
      const whose = side?.contains(control) ? `Side ${side === a ? "A" : "B"}: ` : "";
      draft.fail(error, whose + inFormTerms(view, error.message).replace(/`compare\.[ab]`: /, "settings: "));
      control?.focus();
    }
  }

  const form = h(
    "div.stack",
    { oninput: () => markInvalid(view, null) },
    h(
      "div.pair.top-aligned",
      card("1. Rows", null, h("div.stack.padded", draft.picker.element, reading, scoring)),
      card("2. For both sides", null, answers.element),
    ),
    columns,
    h("div.pair.top-aligned", card("Settings of A", null, a), card("Settings of B", null, b)),
  );
  const compare = busyButton("button.primary.large", "Compare", start);
  const view = h(
    "div.stack",
    h(
      "header.page-head",
      h(
        "div",
        h("h1", "Compare"),
        h("p.muted", "Two prompts or two models answer the same rows, with the same seeds."),
      ),
    ),
    form,
    draft.errors.element,
    compare,
    result.element,
  );
  reading.addEventListener("change", showColumns);
  form.addEventListener("focusin", ({ target }) => target.name === "template" && (lastTemplate = target));
  onPress(columns, "column", (name) => insertColumn(lastTemplate, name));
  draft.attach(view);
  return { visit: draft.visit, fillFrom: (fileId, given) => draft.replace(fileId, null, () => write(given)) };
}

function judgeField() {
  const judge = field("choice", "judge", "Judge", { hint: "Says which answer is better, in both orders." });
  watchMonitor(() => {
    offer(judge.querySelector("select"), [["", "None"], ...languageModels().map(({ id }) => [id, id])]);
  });
  return judge;
}

function sideA() {
  return h(
    "div.stack.padded",
    modelField(),
    field("prose", "template", "Template", { rows: 4, placeholder: "Explain {{ topic }} in two sentences." }),
    field("prose", "system", "System prompt", { rows: 2, placeholder: "optional" }),
  );
}

function sideB() {
  const model = field("choice", "model", "Model");
  watchMonitor(() => {
    offer(model.querySelector("select"), [["", AS_A], ...languageModels().map(({ id }) => [id, id])]);
  });
  return h(
    "div.stack.padded",
    model,
    field("prose", "template", "Template", { rows: 4, placeholder: AS_A }),
    field("prose", "system", "System prompt", { rows: 2, placeholder: AS_A }),
    h(
      "details",
      h("summary", "Other differences"),
      field("json", "others", "Differences, as JSON", {
        rows: 2,
        placeholder: '{"temperature": 0, "system": null}',
        hint: "Any sampling fields. Null leaves out a setting of A.",
      }),
    ),
  );
}
