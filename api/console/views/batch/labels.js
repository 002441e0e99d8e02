// How many rows got each label, and how the labels compare with the known answers.

import { get, post } from "../../lib/api.js";
import { h, onPress, patch } from "../../lib/dom.js";
import { count, counted, percent } from "../../lib/format.js";
import { poll } from "../../lib/poll.js";
import { datasetOf, hasEnded, isLabelled, versionOf } from "../../parts/batch-facts.js";
import { card, figure } from "../../parts/blocks.js";
import { meter } from "../../parts/charts.js";
import { readFields, writeFields } from "../../parts/fields.js";
import { errorSlot, loading, notice } from "../../parts/notices.js";
import { calibrationFields, offerGold } from "../new-batch/answers.js";
import { inDraftTerms } from "../new-batch/new-batch.js";
import { goOnInCopy } from "./copy.js";

const REDRAW_MS = 3000;
const MOST_IN_A_TABLE = 12;
const LISTED_CONFUSIONS = 15;

/** `onChange` is called once the batch's calibration has been changed. */
export function labelsCard(path, currentBatch, signal, filterRows, onChange) {
  const [errors, changeErrors] = [errorSlot(), errorSlot()];
  const body = h("div.stack", loading());
  const isWeighed = isLabelled(currentBatch());
  const controls = isWeighed && calibrationFields();
  let shown = { version: null, timeMs: -Infinity };
  let changing = Promise.resolve();
  let changesUnderWay = 0;
  let batchBeforeChange = null;

  async function refresh() {
    const batch = currentBatch();
    showStored();
    const isDue = hasEnded(batch) || performance.now() - shown.timeMs > REDRAW_MS;
    if (!isDue || versionOf(batch) === shown.version) return;
    const report = await get(`${path}/labels`, { signal });
    shown = { version: versionOf(batch), timeMs: performance.now() };
    patch(body, reportParts(report, isWeighed, Boolean(datasetOf(batch).scale)));
  }

  /** The route replaces both settings, so the one that was not changed here is read first. */
  async function store(name, value) {
    if (currentBatch().status !== "in_progress") await get(path, { query: { wait: 60 } }); // for an earlier change
    const { gold, calibrate } = (await get(`${path}/settings`)).request.dataset;
    await post(`${path}/calibration`, { gold, calibrate, [name]: value });
  }

  async function recalibrate(name, value) {
    changeErrors.show(null);
    try {
      await (currentBatch().run ? goOnInCopy(currentBatch(), { [name]: value }) : store(name, value));
    } catch (error) {
      changeErrors.show(error);
    }
    changesUnderWay -= 1;
    batchBeforeChange = currentBatch();
    onChange();
  }

  function change({ target: { name } }) {
    const value = readFields(controls)[name];
    changesUnderWay += 1;
    changing = changing.then(() => recalibrate(name, value));
  }

  function showStored() {
    if (!controls || changesUnderWay || currentBatch() === batchBeforeChange) return;
    const { gold, calibrate } = datasetOf(currentBatch());
    const typed = readFields(controls);
    if (typed.gold !== gold || typed.calibrate !== calibrate) writeFields(controls, { gold, calibrate });
  }

  const tools = controls && h("div", { onchange: change }, controls);
  if (controls) offerGold(controls, currentBatch().settings.input.columns);
  showStored();
  poll(refresh, { everyMs: 250, signal, report: errors.showOfPoll });
  onPress(body, "filter", filterRows);
  const note = controls && !currentBatch().run && h("span.muted", "Changing these runs no row again");
  return card("Labels", note, errors.element, h("div.stack.padded", tools, changeErrors.element, body));
}

export function reportParts({ counts, gold, table, warnings }, canFilter, isScale) {
  const hasKnown = gold?.known_rows > 0;
  // The keys of an object that look like numbers come first, whatever their order in the reply.
  const labels = isScale ? Object.keys(counts).sort((one, other) => one - other) : Object.keys(counts);
  const ranked = isScale ? labels : labels.toSorted((one, other) => counts[other] - counts[one]);
  const comparison = labels.length > MOST_IN_A_TABLE ? worstConfusions : confusionTable;
  return [
    h("div.stack.slot", [
      warnings.map((warning) => notice("warn", inDraftTerms(warning, { isAboutFile: true }))),
      gold?.unmatched_rows > 0 && notice("warn", unmatchedNote(gold)),
    ]),
    h("div.slot", hasKnown && h("dl.figures.accuracy", accuracyFigures(gold))),
    h(
      "div.label-columns",
      countList(ranked, counts, canFilter),
      hasKnown && comparison(table, labels, gold, canFilter),
    ),
  ];
}

function unmatchedNote({ unmatched_rows: rows, unmatched_lines: [first] }) {
  return `Left out of the accuracy: ${counted(rows, "row")} whose known answer is no label. The first is ${first}`;
}

function accuracyFigures({ plain, calibrated, baseline, known_rows: rows }) {
  const { accuracy, margin, calibration_error: error, mean_absolute_error: distance } = calibrated ?? plain;
  const basis = `± ${percent(margin)} on ${counted(rows, "known row")}${calibrated ? ", cross-validated" : ""}`;
  return [
    figure("Accuracy", percent(accuracy), basis),
    calibrated && figure("Uncalibrated", percent(plain.accuracy), `± ${percent(plain.margin)}`),
    figure("Baseline", percent(baseline.accuracy), `always answering ${baseline.label}`),
    distance === null
      ? figure("Calibration error", percent(error), "between confidence and accuracy")
      : figure("Score off by", distance.toFixed(2), "on average"),
  ];
}

function countList(labels, counts, canFilter) {
  const total = labels.reduce((sum, label) => sum + counts[label], 0);
  const line = (label) => [
    h("dt.one-line", { dir: "auto", title: label }, label),
    h("dd", meter(label, total, { good: counts[label] })),
    h("dd.amount", canFilter ? rowsButton(counts[label], { label }, `given ${label}`) : count(counts[label])),
  ];
  return h("div", h("h3", "Rows by label"), h("dl.shares", labels.map(line)));
}

function confusionTable(table, labels, gold, canFilter) {
  const heading = (scope, text) => h("th", { scope, dir: "auto" }, text);
  const cell = (known, given) => {
    const rows = table.find((pair) => pair.known === known && pair.given === given)?.rows ?? 0;
    return h(
      "td",
      { class: rows > 0 && (known === given ? "good" : "bad") },
      pairButton({ known, given, rows }, canFilter),
    );
  };
  const rowsWith = (side, label) => table.reduce((sum, pair) => sum + (pair[side] === label ? pair.rows : 0), 0);
  const share = (side, label) => {
    const right = table.find((pair) => pair.known === label && pair.given === label)?.rows ?? 0;
    return h("td.muted", percent(rowsWith(side, label) ? right / rowsWith(side, label) : null));
  };
  const line = (known) =>
    h("tr", [heading("row", known), labels.map((given) => cell(known, given)), share("known", known)]);
  const contents = [
    h("thead", h("tr", [h("td"), [...labels, "Recall"].map((label) => heading("col", label))])),
    h("tbody", labels.map(line)),
    h("tfoot", h("tr", [heading("row", "Precision"), labels.map((label) => share("given", label))])),
  ];
  return h(
    "div",
    h("h3", "Known answer (down) and label given (across)"),
    h("div.sideways", h("table.confusion", { "aria-label": "Confusion table" }, contents)),
    gold.calibrated &&
      h("small", "These rows also fitted the calibration, so the table can look better than the accuracy."),
  );
}

function worstConfusions(table, labels, gold, canFilter) {
  const wrong = table.filter(({ known, given }) => known !== given).sort((one, other) => other.rows - one.rows);
  const item = (pair) =>
    h("li.spread", h("span", h("bdi", pair.known), " as ", h("bdi", pair.given)), pairButton(pair, canFilter));
  const list = h("ul.confusions", wrong.slice(0, LISTED_CONFUSIONS).map(item));
  return h("div", h("h3", "Worst confusions"), wrong.length ? list : h("p.muted", "None"));
}

function pairButton({ known, given, rows }, canFilter) {
  return canFilter ? rowsButton(rows, { known, label: given }, `${known} given ${given}`) : count(rows);
}

function rowsButton(rows, filter, description) {
  const attributes = {
    "data-filter": new URLSearchParams(filter),
    "aria-label": `${counted(rows, "row")}: ${description}`,
  };
  return rows ? h("button.link", attributes, count(rows)) : h("span.muted", "0");
}
