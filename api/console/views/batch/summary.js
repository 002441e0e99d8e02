// What went wrong in a batch, by cause, and how its lengths and timings are spread.

import { get } from "../../lib/api.js";
import { h, onPress, patch } from "../../lib/dom.js";
import { count, counted, duration, words } from "../../lib/format.js";
import { poll } from "../../lib/poll.js";
import { hasEnded, versionOf } from "../../parts/batch-facts.js";
import { badge, card } from "../../parts/blocks.js";
import { histogram } from "../../parts/charts.js";
import { errorSlot, notice, withCode } from "../../parts/notices.js";

const REDRAW_MS = 4000;
const HISTOGRAMS = [
  ["prompt_tokens", "Prompt tokens", count],
  ["completion_tokens", "Answer tokens", count],
  ["queue_s", "Time queued", duration],
  ["prefill_s", "Reading the prompt", duration],
  ["decode_s", "Writing the answer", duration],
];
const REJECTIONS = {
  cut_off: "The answer ran into the token limit.",
  too_short: "The answer is empty, or shorter than the minimum.",
  too_long: "The answer is longer than the maximum.",
  must_match: "The answer lacks a required pattern.",
  must_not_match: "The answer has a forbidden pattern.",
  schema: "The answer does not fit the schema.",
  duplicate: "An earlier row has the same answer.",
  near_duplicate: "An earlier row has a very similar answer.",
};

export function summaryCards(path, currentBatch, signal, filterRows) {
  const errors = errorSlot();
  const [spread, problems] = [h("div.slot"), h("div.slot")];
  let shown = { version: null, timeMs: -Infinity };

  async function refresh() {
    const batch = currentBatch();
    const isDue = hasEnded(batch) || performance.now() - shown.timeMs > REDRAW_MS;
    if (!isDue || versionOf(batch) === shown.version) return;
    const summary = await get(`${path}/summary`, { signal });
    shown = { version: versionOf(batch), timeMs: summary.sampled_rows ? performance.now() : -Infinity };
    patch(spread, summary.sampled_rows > 0 && spreadCard(summary, batch));
    patch(problems, problemsCard(summary.errors, batch.dataset?.rejected ?? {}));
  }

  poll(refresh, { everyMs: 500, signal, report: errors.showOfPoll });
  onPress(problems, "filter", filterRows);
  return [errors.element, spread, problems];
}

/** For a batch whose file did not pass its check. */
export function refusalCard(errors) {
  const item = (error) =>
    h(
      "li.line-error",
      h("span.muted", error.line ? `Line ${count(error.line)}` : "File"),
      h("span", withCode(error.message)),
    );
  const codes = [...new Set(errors.map((error) => error.code))];
  return [
    notice("bad", "The file was refused, and no row ran. Fix it, or choose to skip bad lines, and start a new batch."),
    codes.map((code) => card(words(code), null, h("ul.list", errors.filter((error) => error.code === code).map(item)))),
  ];
}

function spreadCard(summary, batch) {
  const isSample = summary.sampled_rows < batch.request_counts.completed;
  const cutOff = summary.finish_reasons.length;
  const note = `${isSample ? "A sample of" : "From"} ${counted(summary.sampled_rows, "row")}${cutOff ? ` · ${count(cutOff)} hit the token limit` : ""}`;
  const charts = HISTOGRAMS.map(([name, title, shown]) => histogram(title, summary.histograms[name], shown));
  return card("Lengths and timings", h("span.muted", note), h("div.histograms.padded", charts));
}

function problemsCard(errors, rejected) {
  // A row that failed or was cancelled is also a rejection, but its error says more.
  const rejections = Object.entries(rejected).filter(([reason]) => !["failed", "cancelled"].includes(reason));
  const statusOf = (code) => (code.endsWith("cancelled") ? "cancelled" : "failed");
  const causes = [
    ...errors.map(({ code, rows, example }) => cause(statusOf(code), "error_code", code, rows, example)),
    ...rejections.map(([reason, rows]) => cause("rejected", "verdict", reason, rows, REJECTIONS[reason] ?? "")),
  ];
  return causes.length > 0 && card("Errors and rejections", null, h("ul.list", causes));
}

function cause(status, parameter, code, rows, explanation) {
  const show = { "data-filter": `${parameter}=${code}`, "aria-label": `${counted(rows, "row")}: ${words(code)}` };
  return h(
    "li.cause",
    badge(status, words(code)),
    h("span.muted", withCode(explanation)),
    h("button.small", show, counted(rows, "row")),
  );
}
