// The sampling controls of the playground and of a new batch. The service checks their ranges.

import { ApiError } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { field, fieldGrid, listField, readFields, writeFields } from "./fields.js";

const number = (name, label, step, more) => field("number", name, label, { step, placeholder: "default", ...more });

export function samplingControls({ maxTokens } = {}) {
  const element = h(
    "div.stack",
    fieldGrid(
      number("max_tokens", "Max tokens", 1, { value: maxTokens }),
      number("temperature", "Temperature", 0.1),
      number("top_p", "Top p", 0.05),
      number("top_k", "Top k", 1),
      number("min_p", "Min p", 0.01),
      number("seed", "Seed", 1, { placeholder: "random" }),
    ),
    h(
      "details",
      h("summary", "Penalties and limits"),
      fieldGrid(
        number("repetition_penalty", "Repetition penalty", 0.05),
        number("presence_penalty", "Presence penalty", 0.1),
        number("frequency_penalty", "Frequency penalty", 0.1),
        number("penalty_add", "Decaying penalty", 0.1),
        number("penalty_decay", "Decay per token", 0.01),
        number("min_tokens", "Min tokens", 1),
        number("truncate_prompt_tokens", "Truncate prompt to", 1, { placeholder: "never" }),
        field("lines", "stop", "Stop strings", { rows: 2, hint: "One a line. Write a line break as \\n." }),
      ),
    ),
  );
  const read = () => {
    const { stop, ...values } = readFields(element);
    return { ...values, ...(stop && { stop: stop.map((text) => text.replaceAll("\\n", "\n")) }) };
  };
  const write = ({ stop, ...values }) =>
    writeFields(element, { ...values, stop: stop && [stop].flat().map((text) => text.replaceAll("\n", "\\n")) });
  return { element, read, write };
}

/** One tool, and functions without their wrapper, are taken too. */
export function asTools(given) {
  return [given].flat().map((tool) => (tool?.name && !tool.type ? { type: "function", function: tool } : tool));
}

/** The form that every answer must take. */
export function constraintControls() {
  const details = {
    schema: field("json", "schema", "JSON schema", { rows: 7, placeholder: '{"type": "object", "properties": {…}}' }),
    choices: listField("choices", "Choices", "choice"),
    regex: field("text", "regex", "Regular expression", { hint: "The whole answer matches it." }),
  };
  const options = [
    ["", "Free text"],
    ["schema", "JSON to a schema"],
    ["json", "Any JSON object"],
    ["choices", "One of a list"],
    ["regex", "Text that fits a pattern"],
  ];
  const element = h(
    "div.stack",
    field("choice", "response_format", "Answer format", { options, onchange: showDetail }),
    Object.values(details),
  );

  function showDetail() {
    for (const [kind, detail] of Object.entries(details))
      detail.hidden = kind !== element.querySelector("select").value;
  }

  function read() {
    const { response_format: kind, schema, ...values } = readFields(element);
    if (kind in details && (schema ?? values[kind]) === undefined) {
      throw new ApiError({ message: "Fill in the answer format, or choose free text.", param: kind });
    }
    if (kind === "json") return { response_format: { type: "json_object" } };
    return kind === "schema"
      ? { response_format: { type: "json_schema", json_schema: { name: "answer", schema } } }
      : values;
  }

  function write({ response_format: format, choices, regex }) {
    const schema = format?.json_schema?.schema;
    const given = { schema, json: format?.type === "json_object", choices, regex };
    writeFields(element, { ...given, response_format: Object.keys(given).find((kind) => given[kind]) });
  }

  showDetail();
  return { element, read, write };
}
