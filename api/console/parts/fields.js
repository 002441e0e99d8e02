// Form fields that are named after the API's, so a form reads as a request and an error finds its field.

import { ApiError } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { parseJson } from "../lib/json.js";
import { monitor, watchMonitor } from "../lib/monitor.js";

const KINDS = {
  text: { tag: "input", read: ({ value }) => value },
  prose: { tag: "textarea", read: ({ value }) => value },
  lines: { tag: "textarea", read: ({ value }) => value.split("\n").filter(Boolean) },
  json: { tag: "textarea", read: readJson },
  number: { tag: "input", type: "number", read: readNumber },
  flag: { tag: "input", type: "checkbox", read: ({ checked }) => checked || undefined },
  choice: { tag: "select", read: ({ value }) => value },
};

let hintCount = 0;

/** `options` are a choice's pairs of value and label. Other settings become the control's attributes. */
export function field(kind, name, label, { hint, options = [], ...attributes } = {}) {
  const { tag, type } = KINDS[kind];
  const hintId = hint && `hint-${++hintCount}`;
  const control = h(
    tag,
    { name, type, "data-kind": kind, "aria-describedby": hintId, spellcheck: "false", ...attributes },
    options.map(([value, text]) => h("option", { value }, text)),
  );
  return h(`div.field.of-${kind}`, h("label", h("span", label), control), hint && h("small", { id: hintId }, hint));
}

export function modelField() {
  const element = field("choice", "model", "Model");
  const option = ({ id, workers }) => h("option", { value: id }, workers ? id : `${id} (no worker)`);
  watchMonitor(() => patch(element.querySelector("select"), monitor.models.map(option)));
  return element;
}

export function fieldGrid(...fields) {
  return h("div.field-grid", fields);
}

/** The fields inside `parent` that are filled in and not hidden. The rest are left to the service's defaults. */
export function readFields(parent) {
  const given = (control) => !control.closest("[hidden]") && (control.value !== "" || control.validity.badInput);
  const controls = [...parent.querySelectorAll("[data-kind]")].filter(given);
  const entries = controls.map((control) => [control.name, KINDS[control.dataset.kind].read(control)]);
  return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
}

/** Marks and returns the control that `error` is about, if any, and unmarks the others. */
export function markInvalid(parent, error) {
  const names = error?.param?.split(/[.[]/) ?? [];
  const controls = [...parent.querySelectorAll("[data-kind]")];
  const invalid = controls.find((control) => names.includes(control.name));
  for (const control of controls) control.ariaInvalid = control === invalid ? "true" : null;
  invalid?.closest("details")?.setAttribute("open", "");
  return invalid;
}

export function labelOf(control) {
  return control.labels[0].firstChild.textContent;
}

function readNumber(control) {
  if (control.validity.badInput) throw fieldError(control, "is not a number");
  const value = /^-?[1-9]\d*$/.test(control.value) ? parseJson(control.value) : Number(control.value);
  if (typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER) {
    throw fieldError(control, "is too large for this browser to send exactly");
  }
  return value;
}

function readJson(control) {
  try {
    return parseJson(control.value);
  } catch (error) {
    throw fieldError(control, `is not valid JSON: ${error.message}`);
  }
}

function fieldError(control, fault) {
  return new ApiError({ message: `“${labelOf(control)}” ${fault}.`, param: control.name });
}
