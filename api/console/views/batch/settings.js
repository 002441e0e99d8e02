// What a batch was made from, and what the check of its file found. All in the words of the form.

import { h } from "../../lib/dom.js";
import { count, counted, words } from "../../lib/format.js";
import { asText } from "../../lib/json.js";
import { inputNameOf } from "../../parts/batch-facts.js";
import { card, facts, userText } from "../../parts/blocks.js";
import { notice, withCode } from "../../parts/notices.js";
import { inDraftTerms, labelInDraft } from "../new-batch/new-batch.js";

const PROMPTS = ["system", "template"];
const STRUCTURES = ["response_format", "tools"];

const aboutFile = (message) => inDraftTerms(message, { isAboutFile: true });

export function settingsCard({ request, input }) {
  const { model: _, ...values } = request.dataset ?? {
    endpoint: request.endpoint,
    seed: request.seed,
    ...request.defaults,
  };
  const given = Object.keys(values).filter((name) => ![undefined, null].includes(values[name]));
  const plain = given.filter((name) => !PROMPTS.includes(name) && !STRUCTURES.includes(name));
  const among = (names) => names.filter((name) => given.includes(name));
  const isCut = input.rows + input.invalid_rows >= values.limit;
  const rows = input.rows > 0 && `${counted(input.rows, "row")}${isCut ? " from its start" : ""}`;
  const file = [inputNameOf({ input }) ?? "Deleted", rows].filter(Boolean).join(", ");
  return card(
    "Settings",
    null,
    h(
      "div.stack.padded.settings",
      among(PROMPTS).map((name) => userText(values[name], labelInDraft(name))),
      facts([["File", file], ...plain.map((name) => fact(name, values[name]))]),
      among(STRUCTURES).map((name) =>
        h("details", h("summary", labelInDraft(name)), userText(h("span.mono", JSON.stringify(values[name], null, 2)))),
      ),
    ),
  );
}

function fact(name, value) {
  const label = name === "endpoint" ? "Endpoint" : labelInDraft(name);
  if (name === "parallel_tool_calls") return [label, value ? "No" : "Yes"];
  if (typeof value === "boolean") return [label, value ? "Yes" : "No"];
  if (!Array.isArray(value)) return [label, asText(value?.function?.name ?? value)];
  const tags = value.map((item) => h("span.tag", { dir: "auto" }, asText(item).replaceAll("\n", "\\n")));
  return [label, h("div.tags", tags)];
}

export function fileNotices({ notices, input: { invalid_rows: skipped, invalid_lines: lines } }) {
  const listed = lines.length < skipped ? `; the first ${count(lines.length)} are listed` : "";
  return [
    notices.map((text) => notice("info", aboutFile(text))),
    skipped > 0 &&
      h(
        "details.notice.warn.skipped",
        h("summary", `${counted(skipped, "bad line")} skipped${listed}`),
        h(
          "ul",
          lines.map((line) => h("li", withCode(aboutFile(line)))),
        ),
      ),
  ];
}

/** For a batch whose file did not pass its check. */
export function refusal(batch) {
  const errors = batch.errors?.data ?? [];
  const item = (error) =>
    h(
      "li.line-error",
      h("span.muted", error.line ? `Line ${count(error.line)}` : "File"),
      h("span", withCode(aboutFile(error.message))),
    );
  const codes = [...new Set(errors.map((error) => error.code))];
  const canSkip = batch.dataset && !batch.settings.request.dataset.skip_invalid && errors.every((error) => error.line);
  return [
    notice("bad", "The file was refused, and no row ran. The draft has kept the file and the settings."),
    h(
      "div.actions",
      h("button.primary", { "data-action": "edit" }, "Back to the draft"),
      canSkip && h("button", { "data-action": "skip" }, "Go on without these lines"),
    ),
    codes.map((code) => card(words(code), null, h("ul.list", errors.filter((error) => error.code === code).map(item)))),
  ];
}
