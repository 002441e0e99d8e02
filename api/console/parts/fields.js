// Form fields that are named after the API's, so a form reads as a request and an error finds its field.

import { ApiError } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { counted, excerpt } from "../lib/format.js";
import { asText, parseJson } from "../lib/json.js";
import { monitor, watchMonitor } from "../lib/monitor.js";

const KINDS = {
  text: { tag: "input", read: ({ value }) => value },
  prose: { tag: "textarea", read: ({ value }) => (value.trim() ? value : undefined) },
  lines: { tag: "textarea", read: ({ value }) => value.split("\n").filter(Boolean), text: (all) => all.join("\n") },
  list: { tag: "textarea", read: readList, text: listText },
  json: { tag: "textarea", read: readJson, text: (value) => JSON.stringify(value, null, 2) },
  number: { tag: "input", type: "number", read: readNumber },
  flag: { tag: "input", type: "checkbox", read: ({ checked }) => checked || undefined },
  choice: { tag: "select", read: ({ value }) => value },
};
const JSON_LIST = /^\s*\["/;
const SHOWN_ITEMS = 30;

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

/** A list with commas, or one item a line. What it was read as is shown below it. */
export function listField(name, label, noun) {
  const hint = 'Separated by commas or line breaks. If one holds a comma, write a JSON array: ["a, b", "c"].';
  const element = field("list", name, label, { rows: 2, hint });
  const [control, parsed] = [element.querySelector("textarea"), h("div.tags.slot", { role: "status" })];
  control.addEventListener("input", () => {
    let items = [];
    try {
      items = readList(control);
    } catch {
      // It is half typed. Reading the form reports it.
    }
    patch(
      parsed,
      items.length > 0 && h("small", counted(items.length, noun)),
      items.slice(0, SHOWN_ITEMS).map((item) => h("span.tag", { dir: "auto" }, excerpt(asText(item), 40))),
      items.length === 1 && h("small.warn", `Only one? Every answer would be the same. Separate ${noun}s by commas.`),
    );
  });
  element.append(parsed);
  return element;
}

/** With none, the encoders are offered, so that a form's request is told why it cannot run. */
export function languageModels() {
  const writing = monitor.models.filter((model) => !model.encoder);
  return writing.length ? writing : monitor.models;
}

export function modelField() {
  const element = field("choice", "model", "Model");
  const option = ({ id, workers }) => [id, workers ? id : `${id} (no worker)`];
  watchMonitor(() => offer(element.querySelector("select"), languageModels().map(option)));
  return element;
}

/** Replaces a choice's options. The chosen one stays, even if it is not among them. */
export function offer(select, options, chosen = select.value) {
  const all = !chosen || options.some(([value]) => value === chosen) ? options : [...options, [chosen, chosen]];
  patch(
    select,
    all.map(([value, text]) => h("option", { value }, text)),
  );
  if (chosen && select.value !== chosen) select.value = chosen;
}

export function fieldGrid(...fields) {
  return h("div.field-grid", fields);
}

/** Of fields that another form shares, those that mean nothing here or stand elsewhere. */
export function leaveOut(parent, names) {
  for (const name of names) parent.querySelector(`[name=${name}]`).closest(".field").remove();
}

/** The fields inside `parent` that are filled in and not hidden. The rest are left to the service's defaults. */
export function readFields(parent) {
  const given = (control) => !control.closest("[hidden]") && (control.value !== "" || control.validity.badInput);
  const controls = [...parent.querySelectorAll("[data-kind]")].filter(given);
  const entries = controls.map((control) => [control.name, KINDS[control.dataset.kind].read(control)]);
  return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
}

/** The reverse of `readFields`. It empties the fields that `values` lacks, and unfolds the others. */
export function writeFields(parent, values) {
  for (const control of parent.querySelectorAll("[data-kind]")) {
    const value = values[control.name] ?? "";
    const { text = asText } = KINDS[control.dataset.kind];
    setTyped(control, control.type === "checkbox" ? value === true : value === "" ? "" : text(value));
    if (value !== "" && value !== false) control.closest("details")?.setAttribute("open", "");
  }
}

/** Its events do not bubble: the control's own listeners hear them, and the form does not take them for an edit. */
export function setTyped(control, value) {
  if (control.type === "checkbox") control.checked = Boolean(value);
  else if (control.options && value) {
    const options = [...control.options].map((option) => [option.value, option.text]);
    offer(control, options, value);
  } else if (control.options) control.selectedIndex = 0;
  else control.value = value;
  for (const type of ["input", "change"]) control.dispatchEvent(new Event(type));
}

/** Marks and returns the control that `error` is about, if any, and unmarks the others. */
export function markInvalid(parent, error) {
  const invalid = controlAt(parent, error?.param ?? "");
  for (const control of parent.querySelectorAll("[data-kind]"))
    control.ariaInvalid = control === invalid ? "true" : null;
  invalid?.closest("details")?.setAttribute("open", "");
  return invalid;
}

/**
 * The service names fields as a request has them, and here each has a label.
 * In a message about a file, a bare name such as `system` is one of its columns, and stays.
 */
export function inFormTerms(parent, message, { isAboutFile = false } = {}) {
  const labelled = (quoted, path) => {
    const control = (!isAboutFile || path.startsWith("dataset.")) && controlAt(parent, path);
    if (!control) return quoted;
    const { inside } = splitAtJson(parent, path);
    return `${inside && `\`${inside}\` in `}“${labelOf(control)}”`;
  };
  return message
    .replace(/^Invalid (?:request|`dataset`|`defaults`): (.)/, (_, first) => first.toUpperCase())
    .replace(/\b([Pp])ass (?=`dataset\.)/g, (_, first) => (first === "P" ? "Set " : "set "))
    .replace(/`([\w.[\]]+)`/g, labelled);
}

/** The control for the deepest name in a path such as `dataset.stop[0]`, if any. One that is shown comes first. */
export function controlAt(parent, path) {
  const controls = [...parent.querySelectorAll("[data-kind]")];
  const named = splitAtJson(parent, path).names.flatMap((name) => controls.filter((control) => control.name === name));
  return named.findLast((control) => !control.closest("[hidden]")) ?? named.at(-1);
}

/** The rest of a path is `inside` a field that is typed as JSON, and so names no other field. */
function splitAtJson(parent, path) {
  const steps = path.split(/(?=[.[])/);
  const names = steps.map((step) => step.replace(/^\./, ""));
  const typedAsJson = [...parent.querySelectorAll("[data-kind=json]")].map((control) => control.name);
  const end = names.findIndex((name) => typedAsJson.includes(name)) + 1 || names.length;
  return { names: names.slice(0, end), inside: steps.slice(end).join("").replace(/^\./, "") };
}

export function labelOf(control) {
  return control.closest("label").firstChild.textContent;
}

function readList(control) {
  if (JSON_LIST.test(control.value)) return readJson(control);
  const items = control.value.split(/[,\n]/);
  return items.map((item) => item.trim()).filter(Boolean);
}

function listText(items) {
  const isPlain = items.every((item) => item === item.trim() && !/[,\r\n]|^\["/.test(item));
  return isPlain ? items.join(", ") : JSON.stringify(items);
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
