// What went wrong in a batch, by cause, and how its lengths and timings are spread.

import { get } from "../../lib/api.js";
import { h, onPress, patch } from "../../lib/dom.js";
import { count, counted, duration, words } from "../../lib/format.js";
import { poll } from "../../lib/poll.js";
import { hasEnded, shortfallOf, versionOf } from "../../parts/batch-facts.js";
import { badge, card } from "../../parts/blocks.js";
import { histogram } from "../../parts/charts.js";
import { errorSlot, notice, withCode } from "../../parts/notices.js";
import { inDraftTerms } from "../new-batch/new-batch.js";

const REDRAW_MS = 4000;
const HISTOGRAMS = [
  ["prompt_tokens", "Prompt tokens", count],
  ["completion_tokens", "Answer tokens", count],
  ["queue_s", "Time queued", duration],
  ["prefill_s", "Reading the prompt", duration],
  ["decode_s", "Writing the answer", duration],
];
const OF_WRITING = ["completion_tokens", "decode_s"]; // a label is weighed, and not written
// What each means, and what would help.
const REJECTIONS = {
  cut_off: ["The answer ran into the token limit.", "Raise `max_tokens`, or ask for a shorter answer."],
  too_short: ["The answer is empty, or shorter than the minimum.", "Ask for more, or lower `min_chars`."],
  too_long: ["The answer is longer than the maximum.", "Ask for less, or raise `max_chars`."],
  must_match: ["The answer lacks a required pattern.", "Ask for it in the prompt, or change `must_match`."],
  must_not_match: ["The answer has a forbidden pattern.", "Change the prompt, or `must_not_match`."],
  schema: ["The answer does not fit the schema.", "Simplify `schema`."],
  too_deep: ["The answer is nested too deeply to check.", "Limit the depth in `schema`."],
  duplicate: ["An earlier row has the same answer.", "Raise `temperature`, or vary the prompts."],
  near_duplicate: ["An earlier row has a very similar answer.", "Raise `temperature` or `near_duplicates`."],
  check_failed: ["The checks broke on this answer.", "The service's log says how."],
};
const CANCELLED = ["batch_cancelled", "cancelled"];

export function summaryCards(path, currentBatch, signal, filterRows) {
  const errors = errorSlot();
  const [advice, spread, problems] = [h("div.slot"), h("div.slot"), h("div.slot")];
  let summary;
  let shown = { version: null, timeMs: -Infinity };

  async function refresh() {
    const batch = currentBatch();
    const isDue = hasEnded(batch) || performance.now() - shown.timeMs > REDRAW_MS;
    if (isDue && versionOf(batch) !== shown.version) {
      summary = await get(`${path}/summary`, { signal });
      shown = { version: versionOf(batch), timeMs: summary.sampled_rows ? performance.now() : -Infinity };
      patch(spread, summary.sampled_rows > 0 && spreadCard(summary, batch));
    }
    // Rejections come with the batch, so they keep up with its head.
    const causes = causesOf(summary.errors, currentBatch().dataset?.rejected ?? {});
    patch(advice, shortfallNotice(batch, causes[0]) ?? cutOffNotice(summary, batch));
    patch(problems, causes.length > 0 && card("Errors and rejections", null, h("ul.list", causes.map(causeItem))));
  }

  poll(refresh, { everyMs: 250, signal, report: errors.showOfPoll });
  onPress(problems, "filter", filterRows);
  return { problems: [errors.element, advice, problems], spread };
}

function spreadCard(summary, batch) {
  const isSample = summary.sampled_rows < batch.request_counts.completed;
  const note = `${isSample ? "A sample of" : "From"} ${counted(summary.sampled_rows, "row")}`;
  const fitting = HISTOGRAMS.filter(([name]) => batch.usage.output_tokens > 0 || !OF_WRITING.includes(name));
  const charts = fitting.map(([name, title, shown]) => histogram(title, summary.histograms[name], shown));
  return card("Lengths and timings", h("span.muted", note), h("div.histograms.padded", charts));
}

/** The commonest first. They add up to the rows that the head counts as failed or rejected. */
function causesOf(errors, rejected) {
  const cancelled = errors.filter(({ code }) => CANCELLED.includes(code)).reduce((sum, { rows }) => sum + rows, 0);
  const failures = errors.filter(({ code }) => !CANCELLED.includes(code));
  // A row that failed or was cancelled is also a rejection, but its error says more.
  const rejections = Object.entries(rejected).filter(([reason]) => !["failed", "cancelled"].includes(reason));
  const cause = (status, parameter, code, rows, [meaning = "", remedy = ""] = []) => {
    return { status, filter: `${parameter}=${code}`, code, rows, meaning, remedy };
  };
  return [
    cause("cancelled", "status", "cancelled", cancelled, ["It was stopped, or never began.", "Retry runs them."]),
    ...failures.map(({ code, rows, example }) => cause("failed", "error_code", code, rows, [example])),
    ...rejections.map(([reason, rows]) => cause("rejected", "verdict", reason, rows, REJECTIONS[reason])),
  ]
    .filter(({ rows }) => rows > 0)
    .sort((one, other) => other.rows - one.rows);
}

function shortfallNotice(batch, commonest) {
  const [shortfall, { dataset }] = [shortfallOf(batch), batch];
  if (!commonest || !["nothing", "target"].includes(shortfall)) return null;
  const outcome = dataset?.target
    ? `${count(dataset.accepted)} of ${counted(dataset.target, "row")} passed in ${counted(dataset.attempts, "attempt")}.`
    : "No row is usable.";
  const { code, rows, meaning, remedy } = commonest;
  const cause = `The commonest cause is ${words(code).toLowerCase()} (${counted(rows, "row")}). ${meaning} ${remedy}`;
  return notice(shortfall === "nothing" ? "bad" : "warn", inDraftTerms(`${outcome} ${cause}`));
}

function cutOffNotice({ finish_reasons: endings, sampled_rows: rows }, batch) {
  const { length: cutOff } = endings;
  if (!cutOff || batch.dataset?.target) return null; // with a target they are among the rejections
  const answers = counted(
    Object.values(endings).reduce((sum, each) => sum + each),
    "answer",
  );
  const among = rows < batch.request_counts.completed ? `a sample of ${answers}` : answers;
  return notice("warn", inDraftTerms(`${count(cutOff)} of ${among} reached the limit that \`max_tokens\` sets.`));
}

function causeItem({ status, filter, code, rows, meaning }) {
  const show = { "data-filter": filter, "aria-label": `${counted(rows, "row")}: ${words(code)}` };
  return h(
    "li.cause",
    badge(status, words(code)),
    h("span.muted", withCode(inDraftTerms(meaning))),
    h("button.small", show, counted(rows, "row")),
  );
}
