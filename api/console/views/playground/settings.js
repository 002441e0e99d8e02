import { h } from "../../lib/dom.js";
import { card } from "../../parts/blocks.js";
import { field, modelField, readFields } from "../../parts/fields.js";
import { constraintControls, samplingControls } from "../../parts/sampling.js";
import { toolControls } from "./tools.js";

const FIRST_MAX_TOKENS = 512; // left out, a raw completion would stop at OpenAI's 16

export function playgroundSettings() {
  const [model, constraint, tools] = [modelField(), constraintControls(), toolControls()];
  const sampling = samplingControls({ maxTokens: FIRST_MAX_TOKENS });
  const budget = field("number", "budget", "Most tokens of reasoning", { min: 1, placeholder: "no limit of its own" });
  const prompting = h(
    "div.stack",
    field("prose", "system", "System prompt", { rows: 2, placeholder: "optional" }),
    field("flag", "thinking", "Reasoning", {
      hint: "Lets a reasoning model think before it answers.",
      onchange: ({ target }) => (budget.hidden = !target.checked),
    }),
    budget,
  );
  const chatOnly = h("div.stack", prompting, tools.element);
  budget.hidden = true;

  function readChat(answersCalls) {
    const { system, thinking, budget: tokens } = readFields(prompting);
    return { system, thinking: thinking ? (tokens ?? "on") : "off", ...tools.read(answersCalls) };
  }

  return {
    element: card("Settings", null, h("div.stack.padded", model, chatOnly, sampling.element, constraint.element)),
    read: ({ answersCalls }) => ({
      ...readFields(model),
      ...sampling.read(),
      ...constraint.read(),
      ...(!chatOnly.hidden && readChat(answersCalls)),
    }),
    showForChat: (isChat) => (chatOnly.hidden = !isChat),
  };
}
