import { h } from "../../lib/dom.js";
import { card } from "../../parts/blocks.js";
import { field, modelField, readFields } from "../../parts/fields.js";
import { constraintControls, samplingControls } from "../../parts/sampling.js";

const FIRST_MAX_TOKENS = 512; // left out, a raw completion would stop at OpenAI's 16

export function playgroundSettings() {
  const [model, constraint] = [modelField(), constraintControls()];
  const sampling = samplingControls({ maxTokens: FIRST_MAX_TOKENS });
  const chatOnly = h(
    "div.stack",
    field("prose", "system", "System prompt", { rows: 2, placeholder: "optional" }),
    field("flag", "reasoning", "Reasoning", {
      hint: "Lets the model think first, if its chat template has enable_thinking.",
    }),
  );

  function read() {
    const { system, reasoning = false } = readFields(chatOnly);
    const chat = !chatOnly.hidden && { system, chat_template_kwargs: { enable_thinking: reasoning } };
    return { ...readFields(model), ...sampling.read(), ...constraint.read(), ...chat };
  }

  return {
    element: card("Settings", null, h("div.stack.padded", model, chatOnly, sampling.element, constraint.element)),
    read,
    showForChat: (isChat) => (chatOnly.hidden = !isChat),
  };
}
