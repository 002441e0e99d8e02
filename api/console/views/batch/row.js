// One row of a batch: as a line of the table, and in full.

import { get } from "../../lib/api.js";
import { h, patch } from "../../lib/dom.js";
import { count, duration, excerpt, percent, words } from "../../lib/format.js";
import { poll } from "../../lib/poll.js";
import { datasetOf, isLabelled, versionOf } from "../../parts/batch-facts.js";
import { badge } from "../../parts/blocks.js";
import { meter } from "../../parts/charts.js";
import { openDialog } from "../../parts/dialogs.js";
import { callText, encodingText, jobDetails, promptOf, whyEmpty, workTokens } from "../../parts/job-details.js";
import { withCode } from "../../parts/notices.js";
import { inDraftTerms } from "../new-batch/new-batch.js";

const LONG_OPENING_CHARS = 40;
export const ROW_REFRESH_MS = 1000;

export function rowTable(rows, batch) {
  const names = ["Row", "Prompt", ...(isLabelled(batch) ? ["Label", "Sure"] : ["Answer", "Tokens"]), "Status"];
  const headings = names.map((name) => h("th", { scope: "col" }, name));
  const lines = rows.map((row) => rowLine(row, datasetOf(batch).template ?? ""));
  return h(isLabelled(batch) ? "table.rows.labelled" : "table.rows", h("thead", h("tr", headings)), h("tbody", lines));
}

/** A long instruction is the same in every row, and would leave no room for what tells them apart. */
function shortPrompt(prompt, template) {
  const [opening] = template.split(/\{[{%#]/);
  const isWorthCutting = opening.length > LONG_OPENING_CHARS && prompt.length > opening.length;
  return excerpt(isWorthCutting && prompt.startsWith(opening) ? `… ${prompt.slice(opening.length)}` : prompt);
}

function rowLine(row, template) {
  const number = count(row.index + 1);
  const time = row.timings && h("small", duration(row.timings.prefill_s + row.timings.decode_s));
  return h(
    "tr.linked",
    h("td", h("button.link", { "data-row": row.id, "aria-label": `Open row ${number}` }, number)),
    h("td.muted", h("div.clamped", { dir: "auto" }, shortPrompt(promptOf(row.request), template))),
    h("td", answerLines(row)),
    h("td", row.decision ? percent(row.decision.confidence) : [count(workTokens(row)), time]),
    h("td", rowBadge(row)),
  );
}

function answerLines({ choices: [choice], decision, encoding, error }) {
  const note = (text) => h("div.clamped.muted", withCode(excerpt(text)));
  if (encoding) return note(encodingText(encoding));
  if (!choice) return note(error ? inDraftTerms(error.message) : "No text");
  const text = decision ? outputOf(decision) : choice.text;
  return [
    choice.reasoning && h("small.one-line", { dir: "auto" }, `Reasoning: ${excerpt(choice.reasoning)}`),
    whyEmpty(choice) ? note(whyEmpty(choice)) : text && h("div.clamped", { dir: "auto" }, excerpt(text)),
    choice.tool_calls?.length > 0 && h("div.clamped.mono", excerpt(choice.tool_calls.map(callText).join(", "))),
    decision?.known &&
      h("small", { class: decision.known !== decision.guess && "bad" }, `Known. Guess: ${decision.guess}`),
  ];
}

function outputOf({ output }) {
  return typeof output === "number" ? output.toFixed(2) : output;
}

function rowBadge({ status, verdict }) {
  if (verdict === "surplus") return badge(verdict, "Not needed");
  if (status !== "completed" || !verdict) return badge(status);
  return verdict === "accepted" ? badge(verdict) : badge("rejected", words(verdict));
}

/** Null if it has not ended, as while a retry runs it again. */
export async function endedRow(path, index, signal) {
  const { data } = await get(`${path}/rows`, { query: { sort: "input", after: index, limit: 1 }, signal });
  return data[0]?.index === index ? data[0] : null;
}

export function rowDetails(row, batch) {
  // The job's own page has the answer as it was stored, before calibration.
  const job = !datasetOf(batch).calibrate && h("a.mono", { href: `#/jobs/${row.id}` }, row.id);
  const details = jobDetails({ ...row, error: row.error && { message: inDraftTerms(row.error.message) } });
  if (row.decision) details.querySelector(".answers").after(probabilities(row.decision));
  return [h("div.title", rowBadge(row), h("span.mono.muted", row.custom_id), job), details];
}

export function openRow(path, row, currentBatch) {
  const [body, closed] = [h("div.stack", rowDetails(row, currentBatch())), new AbortController()];
  const link = h("a", { href: `#/batches/${row.batch_id}/rows/${row.index + 1}` }, "Open on its own page");
  const dialog = openDialog(`Row ${count(row.index + 1)}`, body, link);
  dialog.classList.add("wide");
  dialog.addEventListener("close", () => closed.abort());
  let shownVersion;

  async function refresh() {
    const batch = currentBatch();
    if (versionOf(batch) === shownVersion) return;
    const now = await endedRow(path, row.index, closed.signal);
    shownVersion = versionOf(batch);
    patch(body, now ? rowDetails(now, batch) : h("p.muted", "The row is being run again."));
  }

  poll(refresh, { everyMs: ROW_REFRESH_MS, signal: closed.signal, report() {} }); // the view behind tells of errors
}

function probabilities(decision) {
  const { label, known, uncalibrated, output, label_mass: mass } = decision;
  const likeliestFirst = Object.entries(decision.probabilities).sort(([, one], [, other]) => other - one);
  const line = ([name, share]) => [
    h("dt.one-line", { dir: "auto", title: name }, name),
    h("dd", meter(name, 1, { good: share })),
    h("dd.amount", percent(share)),
  ];
  const remarks = [
    typeof output === "number" && `Expected score: ${outputOf(decision)}`,
    known && `Known: ${known}`,
    uncalibrated !== label && `Before calibration: ${uncalibrated}`,
    `Label mass: ${percent(mass)}`,
  ];
  return h("div", h("dl.shares", likeliestFirst.map(line)), h("small", remarks.filter(Boolean).join(" · ")));
}
