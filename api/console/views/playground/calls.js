// A model's tool calls. Nothing runs them: the user types each result.

import { ApiError } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { callText } from "../../parts/job-details.js";

export function callBlock(call, ...more) {
  return h("div.call", h("small", "Tool call"), h("div.text.mono", callText(call)), more);
}

export function callsForm(calls, send) {
  const box = { rows: 1, dir: "auto", placeholder: "Its result", onkeydown };
  const inputs = calls.map((call) => h("textarea.mono", { ...box, "aria-label": `Result of ${call.function.name}` }));
  const submit = h("button.small", { onclick: send }, calls.length > 1 ? "Send results" : "Send result");
  const firstEmpty = () => inputs.find((input) => !input.value.trim());

  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.target.readOnly) return;
    event.preventDefault();
    if (firstEmpty()) firstEmpty().focus();
    else send();
  }

  /** The messages that answer the calls. With no result typed there are none, and the user may go on without. */
  function results() {
    if (submit.hidden || inputs.every((input) => !input.value.trim())) return [];
    if (firstEmpty()) {
      firstEmpty().focus();
      throw new ApiError({ message: "Type a result for every call, or for none." });
    }
    return calls.map(({ id }, index) => ({ role: "tool", tool_call_id: id, content: inputs[index].value }));
  }

  function setOpen(isOpen) {
    submit.hidden = !isOpen;
    for (const input of inputs) Object.assign(input, { readOnly: !isOpen, hidden: !isOpen && !input.value });
  }

  const blocks = calls.map((call, index) => callBlock(call, inputs[index]));
  return { element: h("div", blocks, submit), results, setOpen };
}
