// What a new batch asks of the model: text in some form, a label, or a score.

import { ApiError } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { field, fieldGrid, listField, modelField, offer, readFields, writeFields } from "../../parts/fields.js";
import { learningFields, offerTexts } from "../../parts/learning-fields.js";
import { asTools, constraintControls, samplingControls } from "../../parts/sampling.js";

const TASKS = [
  ["", "Write text"],
  ["labels", "Choose a label"],
  ["scale", "Give a score"],
];
const THINKING = [
  ["", "The model's default"],
  ["on", "On"],
  ["off", "Off"],
  ["budget", "Up to a limit"],
];
const TOOL_MODES = ["auto", "required", "none"];

/** `onTask` is told whether rows are labelled, and whether by a learner, whenever that may have changed. */
export function answerSettings(onTask, { isCompared = false } = {}) {
  const [sampling, constraint, tools] = [samplingControls(), constraintControls(), toolControls()];
  const task = field("choice", "task", "Task", { options: TASKS, onchange: showFields });
  const reasoning = field("choice", "thinking", "Reasoning", { options: THINKING, onchange: showFields });
  const budget = field("number", "budget", "Most tokens of reasoning", { min: 0 });
  const general = h("div.stack", modelField(), h("div.field-pair", task, reasoning, budget));
  const details = {
    labels: listField("labels", "Labels", "label"),
    scale: field("text", "scale", "Scale", { placeholder: "such as 1-5" }),
  };
  const truncation = field("number", "truncate_prompt_tokens", "Truncate prompt to", { placeholder: "never" });
  const labelling = h(
    "div.stack",
    Object.values(details),
    !isCompared && [calibrationFields(), learningFields(showFields)],
    fieldGrid(truncation),
  );
  const tokens = tokenFields();
  const templating = templateFields();
  const own = [general, labelling, tokens, templating];

  function showFields() {
    const [chosen, thinking] = ["task", "thinking"].map((name) => general.querySelector(`[name=${name}]`).value);
    const isLabelling = Boolean(chosen) && !task.hidden;
    budget.hidden = thinking !== "budget";
    labelling.hidden = !isLabelling;
    for (const [name, detail] of Object.entries(details)) detail.hidden = name !== chosen;
    for (const part of [constraint.element, tools.element, tokens]) part.hidden = isLabelling;
    // Labels are weighed, so only the reasoning before them is sampled.
    sampling.element.hidden = isLabelling && !["on", "budget"].includes(thinking);
    truncation.parentElement.hidden = !sampling.element.hidden;
    onTask(isLabelling, isLabelling && Boolean(labelling.querySelector("[name=learn]")?.value));
  }

  function read() {
    const { task: chosen, thinking, budget: most, ...values } = Object.assign({}, ...own.map(readFields));
    if (chosen && !values[chosen] && !(chosen === "labels" && values.learn)) throw missing(chosen);
    if (thinking === "budget" && most === undefined) throw missing("budget");
    if (thinking) values.thinking = most ?? thinking;
    return { ...values, ...sampling.read(), ...constraint.read(), ...tools.read() };
  }

  function write(dataset) {
    const limited = typeof dataset.thinking === "number" && { thinking: "budget", budget: dataset.thinking };
    const chosen = Object.keys(details).find((name) => dataset[name]) ?? (dataset.learn && "labels");
    const values = { ...dataset, ...limited, task: chosen };
    for (const part of own) writeFields(part, values);
    for (const part of [sampling, constraint, tools]) part.write(dataset);
  }

  showFields();
  return {
    element: h("div.stack.padded", [
      general,
      labelling,
      sampling.element,
      constraint.element,
      tools.element,
      tokens,
      templating,
    ]),
    read,
    write,
    showColumns(names) {
      offerGold(labelling, names);
      offerTexts(labelling, names);
    },
    showForOpenAi(isOpenAi) {
      task.hidden = isOpenAi;
      showFields();
    },
  };
}

/** Fill in its columns with `offerGold`. */
export function calibrationFields() {
  return h(
    "div.field-pair",
    goldField("A column to measure accuracy with."),
    field("flag", "calibrate", "Calibrate", { hint: "Removes the model's bias between labels." }),
  );
}

export function goldField(hint) {
  return field("choice", "gold", "Known answers", { options: [["", "none"]], hint, "data-of": "file" });
}

export function offerGold(parent, columns) {
  offer(parent.querySelector("[name=gold]"), [["", "none"], ...columns.map((name) => [name, name])]);
}

function missing(name) {
  return new ApiError({ message: `Fill in \`${name}\`.`, param: name });
}

function toolControls() {
  const element = h(
    "details",
    h("summary", "Tools"),
    h(
      "div.stack",
      field("json", "tools", "Tools, as JSON", { rows: 6, hint: "An array of OpenAI tools, or of bare functions." }),
      field("text", "tool_choice", "Tool choice", { placeholder: "auto, required, or a function's name" }),
      field("flag", "parallel_tool_calls", "One call at most"),
    ),
  );

  function read() {
    const { tools, tool_choice: choice, parallel_tool_calls: isLimited } = readFields(element);
    const named = { type: "function", function: { name: choice } };
    return {
      ...(tools !== undefined && { tools: asTools(tools) }),
      ...(choice && { tool_choice: TOOL_MODES.includes(choice) ? choice : named }),
      ...(isLimited && { parallel_tool_calls: false }),
    };
  }

  function write({ tools, tool_choice: choice, parallel_tool_calls: allowsSeveral }) {
    const isLimited = allowsSeveral === false;
    writeFields(element, { tools, tool_choice: choice?.function?.name ?? choice, parallel_tool_calls: isLimited });
  }

  return { element, read, write };
}

function tokenFields() {
  return h(
    "details",
    h("summary", "Tokens and log-probabilities"),
    fieldGrid(
      field("number", "logprobs", "Log-probabilities", { placeholder: "none", hint: "With this many rivals." }),
      field("flag", "prompt_logprobs", "Also for the prompt"),
      field("flag", "ignore_eos", "Go on past the end token"),
      field("json", "stop_token_ids", "Stop tokens", { rows: 1, placeholder: "[2, 13]" }),
      field("json", "logit_bias", "Logit bias", { rows: 1, placeholder: '{"13": -100}' }),
    ),
  );
}

function templateFields() {
  return h(
    "details",
    h("summary", "Chat template"),
    fieldGrid(
      field("text", "date", "Date", { placeholder: "YYYY-MM-DD" }),
      field("json", "chat_template_kwargs", "Template variables", { rows: 1, placeholder: '{"name": "value"}' }),
    ),
  );
}
