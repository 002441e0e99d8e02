// Two sides' answers next to each other, with their accuracy and what it proves.

import { get } from "../../lib/api.js";
import { h, onPress, patch } from "../../lib/dom.js";
import { count, counted, percent, words } from "../../lib/format.js";
import { asText } from "../../lib/json.js";
import { poll } from "../../lib/poll.js";
import { failedSides, hasEnded } from "../../parts/batch-facts.js";
import { badge, card, switches, userText } from "../../parts/blocks.js";
import { meter } from "../../parts/charts.js";
import { emptyState, errorSlot, loading, notice } from "../../parts/notices.js";
import { draftFrom, inDraftTerms } from "../new-batch/new-batch.js";

const isWrong = (answer) => answer.match === "wrong";
const FILTERS = {
  All: () => true,
  Different: (row) => !row.is_same,
  "One is right": (row) => row.answers.filter(isWrong).length === 1,
};
const MATCHES = {
  exact: ["accepted", "Right"],
  within: ["accepted", "Right, among more words"],
  wrong: ["failed", "Wrong"],
};
const WINNERS = { A: " · The judge prefers A", B: " · The judge prefers B", tie: " · The judge's orders disagree" };

export function comparisonCards(path, currentBatch, signal) {
  const errors = errorSlot();
  const [summary, list] = [h("div.stack", loading()), h("div")];
  const filters = h("div.switches", { role: "group", "aria-label": "Filter" });
  let [report, shownVersion, filter] = [null, null, "All"];

  async function refresh() {
    const batch = currentBatch();
    const version = [batch.status, batch.recipe.rows].join();
    if (version === shownVersion) return;
    report = await get(`${path}/comparison`, { signal });
    shownVersion = version;
    patch(summary, summaryOf(report, batch));
    drawRows();
  }

  function drawRows() {
    const offered = Object.keys(FILTERS).slice(0, report.scores ? 3 : 2);
    const options = offered.map((name) => [name, `${name} ${count(report.rows.filter(FILTERS[name]).length)}`]);
    const rows = report.rows.filter(FILTERS[filter]);
    patch(filters, switches("filter", options, filter));
    patch(
      list,
      rows.length
        ? h("ul.list", rows.map(rowLine))
        : emptyState(hasEnded(report) ? "No such rows" : "No such rows yet"),
    );
  }

  poll(refresh, { everyMs: 250, signal, report: errors.showOfPoll });
  onPress(filters, "filter", (name) => {
    filter = name;
    drawRows();
  });
  onPress(summary, "side", (side) => draftOfSide(path, side).catch(errors.show));
  return h("div.stack", errors.element, summary, card("Answers", filters, list));
}

/** A new batch takes known answers only for labels. */
async function draftOfSide(path, side) {
  const { input_file_id: fileId, compare } = (await get(`${path}/settings`)).request;
  const dataset = { ...compare.a, ...(side === "B" && compare.b), limit: undefined };
  const gold = dataset.labels || dataset.scale ? compare.gold : undefined;
  await draftFrom({ request: { input_file_id: fileId, dataset: { ...dataset, gold } } });
}

function summaryOf(report, batch) {
  const [rows, wanted] = [report.rows.length, batch.recipe.input_rows];
  const drawn = report.input_rows > wanted ? `, drawn from ${count(report.input_rows)}` : "";
  const same = `The answers are the same in ${count(report.same_rows)} of ${counted(rows, "row")}${drawn}.`;
  const failed = failedSides(batch);
  const sides = report.sides.map((side, index) =>
    sideCard(side, !failed.includes(side.name) && report.scores?.[index], report.known_rows),
  );
  const whose = failed.length > 1 ? "Both sides" : `Side ${failed[0]}`;
  const outcome = failed.length
    ? notice("bad", `${whose} failed on every row, so nothing was compared.`)
    : notice("info", `${same} ${report.verdict}`);
  return [
    report.status === "completed"
      ? outcome
      : notice("warn", `Both sides have answered ${count(rows)} of ${counted(wanted, "row")}.`),
    h("div.pair.sides", sides),
    report.notices.map((text) => notice("warn", inDraftTerms(text, { isAboutFile: true }))),
  ];
}

function sideCard({ name, model, settings, failed_rows: failedRows }, score, knownRows) {
  const setting = ([field, value]) => userText(value === null ? "none" : asText(value), words(field));
  return card(
    `Side ${name}`,
    h("button.small", { type: "button", "data-side": name }, "Use for all rows"),
    h(
      "div.stack.padded",
      h("span.muted", model),
      failedRows > 0 && h("strong.bad", `${counted(failedRows, "row")} failed`),
      score && scoreOf(score, knownRows),
      Object.entries(settings).map(setting),
    ),
  );
}

/** The bar is pale over the interval, so that two which overlap look as undecided as they are. */
function scoreOf({ right, exact, accuracy, interval: [low, high] }, knownRows) {
  const loose = right > exact ? ` ${count(right - exact)} only by holding the known answer among more words.` : "";
  return h(
    "div.score",
    h("div.figure", h("strong", percent(accuracy)), h("span", `${count(right)} of ${count(knownRows)} right.${loose}`)),
    meter("Upper end of the accuracy", 1, { good: low, unsure: high - low }),
    h("small", `On all rows like these: ${percent(low)} to ${percent(high)}, with 95% confidence`),
  );
}

function rowLine({ row, cells, known, answers, winner }) {
  const shown = [...Object.entries(cells), ...(known === null ? [] : [["Known answer", known]])];
  return h(
    "li.stack.compared-row",
    h("small", `Row ${count(row)}`, WINNERS[winner]),
    h(
      "dl.cells",
      shown.map(([name, value]) => [h("dt", { dir: "auto" }, name), h("dd.text", { dir: "auto" }, asText(value))]),
    ),
    h("div.pair", answers.map(answerOf)),
  );
}

function answerOf({ text, confidence, match }, index) {
  const lack = text === null ? "Failed" : !text.trim() && "No text";
  return h(
    "div.passage",
    h(
      "div.spread",
      h("span.label", "AB"[index], confidence !== null && ` · ${percent(confidence)} sure`),
      match && badge(...MATCHES[match]),
    ),
    h("div.text", { dir: "auto" }, lack ? h("span.muted", lack) : text.trim()),
  );
}
