// A batch's ended rows, newest first. Only one page is ever held, and pages go by cursor, so size does not matter.

import { get } from "../../lib/api.js";
import { h, onPress, patch } from "../../lib/dom.js";
import { count, duration, excerpt, words } from "../../lib/format.js";
import { poll } from "../../lib/poll.js";
import { hasChecks, hasEnded, versionOf } from "../../parts/batch-facts.js";
import { badge, card, switches } from "../../parts/blocks.js";
import { openDialog } from "../../parts/dialogs.js";
import { jobDetails, promptOf } from "../../parts/job-details.js";
import { emptyState, errorSlot, loading, withCode } from "../../parts/notices.js";

const PAGE_ROWS = 20;
const NEWEST = { order: "desc" };
const [ALL, ACCEPTED] = ["all", "verdict=accepted"];
const STATUSES = ["status=completed", "status=failed", "status=cancelled"];

/** A filter is ALL or `parameter=value`, as in the route's query. */
export function rowsCard(path, currentBatch, signal) {
  const errors = errorSlot();
  const filters = h("div.switches", { role: "group", "aria-label": "Filter" });
  const live = h("span.slot");
  const table = h("div", loading());
  const pager = h("footer.actions", { role: "group", "aria-label": "Pages" });
  const element = card("Rows", h("div.actions.row-tools", live, filters), errors.element, table, pager);
  let wanted = { filter: hasChecks(currentBatch()) ? ACCEPTED : ALL, place: NEWEST };
  let shown = { rows: [] };
  let isPaused = false;

  async function refresh() {
    const [asked, version] = [wanted, versionOf(currentBatch())];
    const isHeld = () => asked === shown.asked && (isPaused || asked.place !== NEWEST);
    showControls();
    if (isHeld() || (asked === shown.asked && version === shown.version)) return;
    const page = await fetchPage(path, asked, signal);
    if (asked !== wanted || isHeld()) return;
    if (!page.hasNewer && asked.place !== NEWEST) return want({});
    shown = { ...page, asked, version };
    patch(table, page.rows.length ? rowTable(page.rows) : noRows(asked.filter, currentBatch()));
    showControls();
  }

  function showControls() {
    const batch = currentBatch();
    const offered = new Set([...(hasChecks(batch) ? [ACCEPTED] : []), ALL, ...STATUSES, wanted.filter]);
    patch(
      filters,
      switches(
        "filter",
        [...offered].map((filter) => [filter, words(filter.split("=").at(-1))]),
        wanted.filter,
      ),
    );
    const isLive = !isPaused && wanted.place === NEWEST;
    const toggle = { "data-live": String(!isLive), "aria-pressed": String(isLive) };
    patch(
      live,
      (!hasEnded(batch) || shown.version !== versionOf(batch)) &&
        h("button.small.live", toggle, isLive ? "Live" : "Paused"),
    );
    const turns = { Newest: shown.hasNewer, Newer: shown.hasNewer, Older: shown.hasOlder, Oldest: shown.hasOlder };
    const turn = ([label, canTurn]) =>
      h("button.small", { "data-turn": label, "aria-disabled": String(!canTurn) }, label);
    patch(pager, Object.entries(turns).map(turn));
    pager.hidden = !shown.hasNewer && !shown.hasOlder;
  }

  function want(changes) {
    wanted = { ...wanted, place: NEWEST, ...changes };
    isPaused = false;
    refreshNow();
  }

  function pause() {
    isPaused ||= !hasEnded(currentBatch());
    showControls();
  }

  const refreshNow = poll(refresh, { everyMs: 250, signal, report: errors.showOfPoll });
  onPress(filters, "filter", (filter) => want({ filter }));
  onPress(live, "live", (goLive) => (goLive === "true" ? want({}) : pause()));
  onPress(pager, "turn", (turn) => want({ place: placeAfter(turn, shown.rows) }));
  onPress(table, "row", (id) => openRow(shown.rows.find((row) => row.id === id)));
  // Rows must not move from under someone who is reaching for one.
  table.addEventListener("focusin", pause);
  table.addEventListener("mousedown", pause);

  function filterBy(filter) {
    want({ filter });
    element.scrollIntoView({ block: "start" });
  }

  return { element, filterBy };
}

function placeAfter(turn, rows) {
  if (turn === "Newest" || !rows.length) return NEWEST;
  if (turn === "Oldest") return { order: "asc" };
  return turn === "Older" ? { order: "desc", after: rows.at(-1).cursor } : { order: "asc", after: rows[0].cursor };
}

async function fetchPage(path, { filter, place }, signal) {
  const query = { limit: PAGE_ROWS, ...place, ...(filter !== ALL && Object.fromEntries([filter.split("=")])) };
  const { data, has_more: hasMore } = await get(`${path}/rows`, { query, signal });
  const hasBehind = place.after !== undefined;
  if (place.order === "desc") return { rows: data, hasNewer: hasBehind, hasOlder: hasMore };
  return { rows: data.reverse(), hasNewer: hasMore, hasOlder: hasBehind };
}

function noRows(filter, batch) {
  if (!hasEnded(batch))
    return emptyState(filter === ALL ? "No row has ended yet" : "No such rows yet", "Rows appear here as they end.");
  return filter === ALL
    ? emptyState("No rows ran", "Retry starts the batch again.")
    : emptyState("No such rows", "Choose All to see the others.");
}

function rowTable(rows) {
  const headings = ["Row", "Prompt", "Answer", "Tokens", "Status"].map((name) => h("th", { scope: "col" }, name));
  return h("table.rows", h("thead", h("tr", headings)), h("tbody", rows.map(rowLine)));
}

function rowLine(row) {
  const whyEmpty = row.error?.message ?? (row.choices[0]?.reasoning ? "Ended while reasoning" : "No text");
  const answer = row.choices[0]?.text || h("span.muted", withCode(excerpt(whyEmpty)));
  const number = count(row.index + 1);
  return h(
    "tr.linked",
    h("td", h("button.link", { "data-row": row.id, "aria-label": `Open row ${number}` }, number)),
    h("td.muted", h("div.clamped", { dir: "auto" }, excerpt(promptOf(row.request)))),
    h("td", h("div.clamped", { dir: "auto" }, typeof answer === "string" ? excerpt(answer) : answer)),
    h(
      "td",
      count(row.usage?.completion_tokens),
      row.timings && h("small", duration(row.timings.prefill_s + row.timings.decode_s)),
    ),
    h("td", rowBadge(row)),
  );
}

function rowBadge({ status, verdict }) {
  if (verdict === "surplus") return badge(verdict, "Not needed");
  if (status !== "completed" || !verdict) return badge(status);
  return verdict === "accepted" ? badge(verdict) : badge("rejected", words(verdict));
}

function openRow(row) {
  const about = h(
    "div.title",
    rowBadge(row),
    h("span.mono.muted", row.custom_id),
    h("a.mono", { href: `#/jobs/${row.id}` }, row.id),
  );
  openDialog(`Row ${count(row.index + 1)}`, about, jobDetails(row)).classList.add("wide");
}
