// The first prompts of a new batch, as the service renders them.

import { fill, h } from "../../lib/dom.js";
import { count, counted, excerpt } from "../../lib/format.js";
import { asText } from "../../lib/json.js";
import { card, facts, userText } from "../../parts/blocks.js";
import { promptPassages } from "../../parts/job-details.js";
import { emptyState, loading, notice, withCode } from "../../parts/notices.js";

const OPENAI_NOTICE =
  "This is an OpenAI batch file. Every line runs on the model chosen here, and keeps the settings that it names.";
const SHOWN_LINES = 5;

/** `reword` adapts a message about the file to the form. */
export function previewPane(reword, skipBadLines) {
  const body = h("div.stack.padded.preview", { tabindex: 0, role: "group", "aria-label": "First prompts" });
  let isBlocked = true;

  function display(blocks, ...children) {
    isBlocked = blocks;
    fill(body, children);
  }

  function badLines(lines, skips) {
    const found = `${counted(lines.length, "bad line")} near the start of the file`;
    return h(
      `div.stack.notice.${skips ? "warn" : "bad"}`,
      h("strong", skips ? `${found} will be skipped.` : `${found} would stop the batch.`),
      lines.slice(0, SHOWN_LINES).map((line) => h("p", withCode(sentence(reword(line))))),
      !skips && h("div", h("button.small", { type: "button", onclick: skipBadLines }, "Skip bad lines")),
    );
  }

  function show({ format, rows, error, code, notices, invalid_lines: lines }, skips) {
    const needsTemplate = code === "no_prompt";
    const advice = "The file has no `prompt` column. Write a template, and the prompts appear here.";
    display(
      error !== null || (lines.length > 0 && !skips),
      error && (needsTemplate ? notice("info", advice) : notice("bad", sentence(reword(error)))),
      lines.length > 0 && badLines(lines, skips),
      format === "openai" && notice("info", OPENAI_NOTICE),
      notices.map((text) => notice("info", reword(text))),
      rows.map((row, index) =>
        h(
          "div.stack.preview-row",
          h("h3", row.line ? `Line ${count(row.line)}` : `Row ${index + 1}`),
          row.error && (!error || !row.fields) && notice(skips ? "warn" : "bad", sentence(reword(row.error))),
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
    showError: (message) => display(true, notice("bad", message)),
  };
}

function sentence(text) {
  return text[0].toUpperCase() + text.slice(1);
}

function cells(fields, format) {
  if (format === "openai") return userText(excerpt(asText(fields.body ?? "")), asText(fields.custom_id ?? ""));
  return facts(Object.entries(fields).map(([name, value]) => [name, excerpt(asText(value))]));
}
