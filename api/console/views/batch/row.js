// One row of a batch: as a line of the table, and in full.

import { h } from "../../lib/dom.js";
import { count, duration, excerpt, UNKNOWN, words } from "../../lib/format.js";
import { datasetOf, isLabelled } from "../../parts/batch-facts.js";
import { badge } from "../../parts/blocks.js";
import { meter } from "../../parts/charts.js";
import { openDialog } from "../../parts/dialogs.js";
import { callText, encodingText, jobDetails, promptOf, whyEmpty, workTokens } from "../../parts/job-details.js";
import { withCode } from "../../parts/notices.js";
import { inDraftTerms } from "../new-batch/new-batch.js";

const LONG_OPENING_CHARS = 40;

export function percent(share) {
  if (share === null) return UNKNOWN;
  return share > 0 && share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`;
}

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
    decision?.known && h("small", { class: decision.known !== decision.label && "bad" }, `Known: ${decision.known}`),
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

export function openRow(row, isCalibrated) {
  // The job's own page has the answer as it was stored, before calibration.
  const job = !isCalibrated && h("a.mono", { href: `#/jobs/${row.id}` }, row.id);
  const about = h("div.title", rowBadge(row), h("span.mono.muted", row.custom_id), job);
  const details = jobDetails({ ...row, error: row.error && { message: inDraftTerms(row.error.message) } });
  if (row.decision) details.querySelector(".answers").after(probabilities(row.decision));
  openDialog(`Row ${count(row.index + 1)}`, about, details).classList.add("wide");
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
