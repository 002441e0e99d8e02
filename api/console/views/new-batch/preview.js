// The first prompts of a new batch, as the service renders them.

import { fill, h } from "../../lib/dom.js";
import { count, excerpt } from "../../lib/format.js";
import { asText } from "../../lib/json.js";
import { card, facts, userText } from "../../parts/blocks.js";
import { promptPassages } from "../../parts/job-details.js";
import { emptyState, loading, notice } from "../../parts/notices.js";

const OPENAI_NOTICE =
  "This is an OpenAI batch file. Every line runs on the model chosen here, and keeps the settings that it names.";

/** `reword` adapts a message of the service to the form. */
export function previewPane(reword) {
  const body = h("div.stack.padded.preview", { tabindex: 0, role: "group", "aria-label": "First prompts" });
  let isBlocked = true;

  function display(blocks, ...children) {
    isBlocked = blocks;
    fill(body, children);
  }

  function show({ format, rows, error, code, notices }) {
    const needsTemplate = code === "no_prompt";
    const advice = "The file has no `prompt` column. Write a template, and the prompts appear here.";
    display(
      error !== null,
      error &&
        (needsTemplate ? notice("info", advice) : notice("bad", reword(error[0].toUpperCase() + error.slice(1)))),
      format === "openai" && notice("info", OPENAI_NOTICE),
      notices.map((text) => notice("info", reword(text))),
      rows.map((row, index) =>
        h(
          "div.stack.preview-row",
          h("h3", row.line ? `Line ${count(row.line)}` : `Row ${index + 1}`),
          row.error && !error && notice("bad", reword(row.error)),
          row.request ? promptPassages(row.request) : row.fields && cells(row.fields, format),
        ),
      ),
    );
  }

  const showNothing = () =>
    display(true, emptyState("Nothing to preview yet", "Choose a file to see its first prompts."));
  showNothing();
  return {
    element: card("Preview", null, body),
    isBlocked: () => isBlocked,
    show,
    showNothing,
    showLoading: () => display(true, loading()),
    showError: (error) => display(true, notice("bad", reword(error.message))),
  };
}

function cells(fields, format) {
  if (format === "openai") return userText(excerpt(asText(fields.body ?? "")), asText(fields.custom_id ?? ""));
  return facts(Object.entries(fields).map(([name, value]) => [name, excerpt(asText(value))]));
}
