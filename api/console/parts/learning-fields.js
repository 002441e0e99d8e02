// The fields of a form that learns labels.

import { get } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { monitor, watchMonitor } from "../lib/monitor.js";
import { upload } from "../lib/transfer.js";
import { field, fieldGrid, offer, setTyped } from "./fields.js";
import { errorSlot } from "./notices.js";

/** Fill in its columns with `offerTexts`. */
export function textsField(label, none, attributes) {
  return field("choice", "learn", label, { options: [["", none]], "data-of": "file", ...attributes });
}

export function offerTexts(parent, columns) {
  const select = parent.querySelector("[name=learn]");
  offer(select, [["", select.options[0].text], ...columns.map((name) => [name, name])]);
}

export function encoderField() {
  const element = field("choice", "encoder", "Encoder");
  watchMonitor(() => {
    const encoders = monitor.models.filter((model) => model.encoder?.task === "vectors");
    offer(element.querySelector("select"), [["", "the service's"], ...encoders.map(({ id }) => [id, id])]);
  });
  return element;
}

export function knownFilesField() {
  return uploadsField("lines", "known", "Review files", "Files that have been filled in.", { "data-of": "file" });
}

/** Of a new batch. `onChange` is called when it may have begun or ceased to learn. */
export function learningFields(onChange) {
  const hint = "A few rows get answers, from the model or from you, and a learner on this column labels the others.";
  const others = h(
    "div.stack",
    { hidden: true },
    fieldGrid(
      field("number", "ask", "Rows for the model", { placeholder: "default", hint: "Needs a template." }),
      field("number", "agreement", "Certify agreement", { placeholder: "such as 0.95", step: 0.01 }),
      field("number", "review", "Rows to review", { placeholder: "none", hint: "Gives a file to fill in." }),
    ),
    h(
      "div.field-pair",
      knownFilesField(),
      uploadsField("text", "learner", "Learner file", "Of an earlier batch, to label by the same rule."),
      encoderField(),
    ),
  );
  function showOthers({ target }) {
    others.hidden = !target.value;
    onChange();
  }
  return h(
    "div.stack",
    textsField("Learn from", "nothing: ask the model about every row", { hint, onchange: showOthers }),
    others,
  );
}

/** Its control holds the ids of uploads, so it is read, written and kept like any other. "lines" takes several. */
function uploadsField(kind, name, label, hint, attributes) {
  const element = field(kind, name, label, { hint, class: "ids", ...attributes });
  const [control, errors, names] = [element.querySelector(".ids"), errorSlot(), h("div.tags.slot")];
  const input = h("input", { type: "file", multiple: kind === "lines", onchange: () => store().catch(errors.show) });
  const remove = h("button.small", { type: "button", hidden: true, onclick: () => hold([]) }, "Remove");
  const ids = () => control.value.split("\n").filter(Boolean);

  function hold(held) {
    setTyped(control, held.join("\n"));
    control.dispatchEvent(new Event("input", { bubbles: true }));
  }

  async function store() {
    const chosen = [...input.files];
    errors.show(null);
    input.value = "";
    for (const file of chosen) {
      const { id } = await upload(file, new AbortController().signal, () => {});
      hold(kind === "lines" ? [...ids(), id] : [id]);
    }
  }

  async function showNames() {
    const held = control.value;
    const nameOf = (id) =>
      get(`v1/files/${id}`).then(
        ({ filename }) => filename,
        () => id,
      );
    const found = await Promise.all(ids().map(nameOf));
    if (held !== control.value) return;
    patch(
      names,
      found.map((filename) => h("bdi.tag", filename)),
    );
    remove.hidden = !held;
  }

  control.addEventListener("change", showNames);
  control.before(input); // so that the label is the file input's
  element.append(h("div.actions", names, remove), errors.element);
  return element;
}
