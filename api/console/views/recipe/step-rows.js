// The rows that one step kept or rejected, a page at a time, in the order of the output.

import { get } from "../../lib/api.js";
import { h, onPress, patch } from "../../lib/dom.js";
import { count, words } from "../../lib/format.js";
import { asText } from "../../lib/json.js";
import { poll } from "../../lib/poll.js";
import { hasEnded } from "../../parts/batch-facts.js";
import { badge, card, turnButton } from "../../parts/blocks.js";
import { emptyState, errorSlot, loading, notice } from "../../parts/notices.js";

const PAGE_ROWS = 10;
const REPEATS = ["duplicate", "near_duplicate", "same_meaning", "in_other_file"]; // their detail is no error
const BOOKKEEPING = /^(gen_)*(finish_reason|seed|prompt_tokens|completion_tokens)$/; // which a dataset adds to each row

/** A step's name begins with its kind. Some pass on other rows than came in. */
export function verbOf(step) {
  return /^(sample|chunk|explode|group)\b/.test(step) ? "Made" : "Kept";
}

export function stepRowsCard(path, currentBatch, signal) {
  const errors = errorSlot();
  const [caption, list] = [h("span.muted", { dir: "auto", role: "status" }), h("div", loading())];
  const pager = h("footer.actions", { role: "group", "aria-label": "Pages", hidden: true });
  let wanted = { query: { rejected: false }, cursors: [] }; // the last cursor of each earlier page
  let shown = {};

  async function refresh() {
    const [asked, batch] = [wanted, currentBatch()];
    const version = [batch.status, batch.recipe.rows, batch.recipe.rejected].join();
    // Rows are only ever added at the end, so a full page stays as it is until a retry.
    const isSettled = version === shown.version || (shown.has_more && batch.status === shown.status);
    if (asked === shown.asked && isSettled) return;
    const query = { ...asked.query, after: asked.cursors.at(-1), limit: PAGE_ROWS };
    const page = await get(`${path}/recipe/rows`, { query, signal });
    if (asked !== wanted) return;
    shown = { ...page, asked, version, status: batch.status };
    const { step, rejected } = asked.query;
    caption.textContent = step ? `${rejected ? "Rejected" : verbOf(step)} by ${step}` : "As written";
    const lines = page.data.map((row) => rowLine(row, asked.query, batch));
    const omission = step && !rejected && !page.has_more && omissionAfter(step, batch.recipe.steps, lines.length);
    if (omission) lines.push(h("li.muted", omission));
    patch(list, lines.length ? h("ul.list", lines) : noRows(batch));
    patch(pager, turnButton("Previous", asked.cursors.length > 0), turnButton("Next", page.has_more));
    pager.hidden = !asked.cursors.length && !page.has_more;
  }

  function want(query, cursors = []) {
    wanted = { query, cursors };
    refreshNow();
  }

  const refreshNow = poll(refresh, { everyMs: 250, signal, report: errors.showOfPoll });
  const element = card("Rows", caption, errors.element, list, pager);
  onPress(pager, "turn", (turn) => {
    const { query, cursors } = shown.asked;
    want(query, turn === "Next" ? [...cursors, shown.data.at(-1).cursor] : cursors.slice(0, -1));
    element.scrollIntoView({ block: "start" });
  });
  return { element, show: want };
}

/** Why a list has fewer rows than its step's count. */
function omissionAfter(step, steps, listedRows) {
  const later = steps.slice(steps.findIndex(({ name }) => name === step) + 1);
  const group = later.find(({ name, rows_in: rowsIn }) => /^group\b/.test(name) && rowsIn > 0);
  if (group)
    return `Rows that went into “${group.name}” are not stored one by one. Its own rows hold what it collected.`;
  return (
    listedRows > 0 && steps.some(({ rejected }) => rejected.not_tried) && "A trial lists only the rows that it tried."
  );
}

function noRows(batch) {
  return hasEnded(batch)
    ? emptyState("No such rows", "Press a step's count to see where the rows went.")
    : emptyState("No such rows yet", "A row appears here once it is written or rejected.");
}

/** Whether a step after `step`, up to `later`, makes several rows of one. */
function branchesBetween(steps, step, later) {
  const names = steps.map(({ name }) => name);
  const between = steps.slice(names.indexOf(step) + 1, names.indexOf(later) + 1 || undefined);
  return between.some(
    (one) => Object.values(one.rejected).reduce((sum, rows) => sum + rows, one.rows_out) > one.rows_in,
  );
}

function rowLine({ input_row: inputRow, cells, rejection }, { step, rejected }, { recipe: { steps }, settings }) {
  const isShown = ([name]) => !settings.dataset || !BOOKKEEPING.test(name) || settings.input.columns.includes(name);
  const whose = rejection && branchesBetween(steps, step, rejection.step) ? "Its first row was" : "Later";
  const isError = rejection?.detail && !REPEATS.includes(rejection.reason);
  const later = rejection
    ? badge("later", `${whose} rejected by ${rejection.step}`)
    : step && badge("accepted", "Written");
  return h(
    "li.stack.step-row",
    h(
      "div.title.slot",
      inputRow !== null && h("span.muted", `Input row ${count(inputRow + 1)}`),
      rejected ? badge(isError ? "failed" : "rejected", words(rejection.reason)) : later,
    ),
    rejected && rejection.detail && (isError ? notice("bad", rejection.detail) : repeated(rejection.detail)),
    h("dl.cells", Object.entries(cells).filter(isShown).flatMap(cellLines)),
  );
}

function repeated(detail) {
  return h("p.muted.text", { dir: "auto" }, detail);
}

/** A conversation gets a line for each turn. */
function cellLines([name, value]) {
  const isTurn = (turn) => typeof turn?.role === "string" && typeof turn.content === "string" && !turn.tool_calls;
  if (Array.isArray(value) && value.length && value.every(isTurn)) {
    return value.flatMap((turn) => cellLines([`${name}: ${turn.role}`, turn.content]));
  }
  if (value === null && /(^|_)(flaw|error)$/.test(name)) return []; // "empty" would read as the name of one
  const isTexts = Array.isArray(value) && value.every((item) => typeof item === "string");
  const text = isTexts ? value.map((item) => `• ${item}`).join("\n") : asText(value ?? "");
  return [h("dt", { dir: "auto" }, name), h("dd.text", { dir: "auto" }, text.trim() ? text : h("span.muted", "empty"))];
}
