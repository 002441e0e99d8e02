// The tools that the model may call.

import { h } from "../../lib/dom.js";
import { field, readFields } from "../../parts/fields.js";

const EXAMPLE = [
  {
    name: "get_weather",
    description: "The weather in a city now",
    parameters: { type: "object", properties: { city: { type: "string" } }, required: ["city"] },
  },
];
const CHOICES = [
  ["auto", "If the model chooses"],
  ["required", "After every message"],
  ["none", "Never"],
];

export function toolControls() {
  const hint = "An array of OpenAI tools, or of bare functions. You type the result of each call.";
  const tools = field("json", "tools", "Tools, as JSON", { rows: 8, hint, oninput: offerExample });
  const input = tools.querySelector("textarea");
  const example = h("button.small", { type: "button", onclick: insertExample }, "Insert an example");
  const element = h(
    "details",
    h("summary", "Tools"),
    h(
      "div.stack",
      tools,
      example,
      field("choice", "tool_choice", "Call a tool", { options: CHOICES }),
      field("flag", "parallel_tool_calls", "Allow several calls at once", { checked: true }),
    ),
  );

  function offerExample() {
    example.hidden = input.value !== "";
  }

  function insertExample() {
    input.setRangeText(JSON.stringify(EXAMPLE, null, 2), 0, 0, "start");
    input.focus();
    offerExample();
  }

  function read(answersCalls) {
    const { tools: given, tool_choice: choice, parallel_tool_calls: allowsSeveral = false } = readFields(element);
    if (given === undefined) return {};
    return {
      tools: [given?.tools ?? given].flat().map(asChatTool),
      // A model that had to answer every result with another call would never get to say anything.
      tool_choice: choice === "required" && answersCalls ? "auto" : choice,
      parallel_tool_calls: allowsSeveral,
    };
  }

  return { element, read };
}

/** A bare function, or one in the flat shape of OpenAI's responses, gets its wrapper. */
function asChatTool(tool) {
  if (!tool?.name) return tool;
  const { type = "function", ...bare } = tool;
  return { type, function: bare };
}
