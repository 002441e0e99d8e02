// What is typed into a form, kept in the tab's session storage so that a reload loses none of it.

import { parseJson } from "../lib/json.js";
import { setTyped } from "./fields.js";

const CONTROLS = "textarea, select, input:not([type=file], [type=search])";

/** Each control of `form`, under a key that stays the same from one load of the page to the next. */
export function controlsOf(form) {
  const seen = new Map();
  return [...form.querySelectorAll(CONTROLS)].map((control) => {
    seen.set(control.name, (seen.get(control.name) ?? 0) + 1);
    return [`${control.name}#${seen.get(control.name)}`, control];
  });
}

/** As it was typed, so also if it is not valid. */
export function typedIn(control) {
  return control.type === "checkbox" ? control.checked : control.value;
}

export function typedValues(form) {
  return Object.fromEntries(controlsOf(form).map(([key, control]) => [key, typedIn(control)]));
}

/** Fills `form` as it was left. Returns an object for whatever else has to last as long. */
export function keepForm(name, form) {
  const key = `promptmill.draft.${name}`;
  const { values = {}, notes = {} } = parseJson(sessionStorage.getItem(key) ?? "{}");
  for (const [place, control] of controlsOf(form)) {
    if (!(place in values) || values[place] === typedIn(control)) continue;
    setTyped(control, values[place]);
    control.closest("details")?.setAttribute("open", "");
  }
  addEventListener("pagehide", () => sessionStorage.setItem(key, JSON.stringify({ values: typedValues(form), notes })));
  return notes;
}
