// A batch's ended rows. Only one page is ever held, and pages go by cursor, so size does not matter.

import { get } from "../../lib/api.js";
import { afterTyping, h, onPress, patch } from "../../lib/dom.js";
import { words } from "../../lib/format.js";
import { poll } from "../../lib/poll.js";
import { hasChecks, hasEnded, isLabelled, shortfallOf, versionOf } from "../../parts/batch-facts.js";
import { card, switches, turnButton } from "../../parts/blocks.js";
import { emptyState, errorSlot, loading } from "../../parts/notices.js";
import { openRow, rowTable } from "./row.js";

const PAGE_ROWS = 20;
const FIRST = { isBackward: false };
const [ALL, ACCEPTED] = ["", "verdict=accepted"];
const STATUSES = ["status=completed", "status=failed", "status=cancelled"];
const TURNS = ["First", "Previous", "Next", "Last"];
const SORTS = {
  ended: { label: "Newest first", isDescending: true, turns: ["Newest", "Newer", "Older", "Oldest"] },
  input: { label: "Input order", isDescending: false, turns: TURNS },
  confidence: { label: "Least sure first", isDescending: false, turns: TURNS },
};

/** A filter is part of the route's query string. */
export function rowsCard(path, currentBatch, signal) {
  const errors = errorSlot();
  const filters = h("div.switches", { role: "group", "aria-label": "Filter" });
  const live = h("span.slot");
  const search = h("input", {
    type: "search",
    placeholder: "Search rows",
    "aria-label": "Search rows",
    maxlength: 500,
  });
  const sort = sortChoice(currentBatch());
  const table = h("div", loading());
  const searching = h("p.empty.loading", { hidden: true }, "Searching…");
  const pager = h("footer.actions", { role: "group", "aria-label": "Pages" });
  const tools = [h("div.actions.row-tools", live, filters), h("div.row-finders", search, sort)];
  const element = card("Rows", tools, errors.element, table, searching, pager);
  const showsAccepted = hasChecks(currentBatch()) && shortfallOf(currentBatch()) !== "nothing";
  let wanted = { filter: showsAccepted ? ACCEPTED : ALL, search: "", sort: sort.value, place: FIRST };
  let shown = { rows: [] };
  let isPaused = false;
  let isSortChosen = false;

  /** Until the user chooses an order, it is the one that suits the batch as it is now. */
  function followBatch() {
    const usual = usualSort(currentBatch());
    if (isSortChosen || isPaused || wanted.place !== FIRST || wanted.sort === usual) return;
    wanted = { ...wanted, sort: (sort.value = usual) };
  }

  async function refresh() {
    followBatch();
    const [asked, batch] = [wanted, currentBatch()];
    const isNew = asked !== shown.asked;
    const isHeld = () => !isNew && (isPaused || (asked.place !== FIRST && !hasEnded(batch)));
    showControls();
    if (isHeld() || (!isNew && versionOf(batch) === shown.version)) return;
    let requests = 0;
    for await (const page of growingPage(path, asked, signal)) {
      if (asked !== wanted || isHeld()) return;
      requests += 1;
      searching.hidden = page.isWhole || !isNew;
      if (page.isWhole && !page.hasBefore && asked.place !== FIRST) return want({});
      if (!page.isWhole && !isNew) continue;
      shown = { ...page, asked, version: page.isWhole ? versionOf(batch) : null };
      patch(table, page.rows.length ? rowTable(page.rows, batch) : page.isWhole && noRows(asked, batch));
      showControls();
    }
    if (requests > 1 && asked.search) pause(); // or each new row would have the whole batch read again
  }

  function showControls() {
    const batch = currentBatch();
    const offered = new Set([...(hasChecks(batch) ? [ACCEPTED] : []), ALL, ...STATUSES, wanted.filter]);
    const options = [...offered].map((filter) => [filter, filterLabel(filter)]);
    patch(filters, switches("filter", options, wanted.filter));
    const isLive = !isPaused && wanted.place === FIRST;
    const toggle = { "data-live": String(!isLive), "aria-pressed": String(isLive) };
    patch(
      live,
      (!hasEnded(batch) || (isPaused && shown.version !== versionOf(batch))) &&
        h("button.small.live", toggle, isLive ? "Live" : "Paused"),
    );
    const turn = (label, index) => turnButton(label, index < 2 ? shown.hasBefore : shown.hasAfter, TURNS[index]);
    patch(pager, SORTS[wanted.sort].turns.map(turn));
    pager.hidden = !shown.hasBefore && !shown.hasAfter;
  }

  function want(changes) {
    wanted = { ...wanted, place: FIRST, ...changes };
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
  // Until the rows of a new order are there, the cursors on show belong to the old one.
  onPress(pager, "turn", (turn) => shown.asked.sort === wanted.sort && want({ place: placeAfter(turn, shown.rows) }));
  onPress(table, "row", (id) => {
    const row = shown.rows.find((each) => each.id === id);
    if (row) openRow(path, row, currentBatch); // another page may have come while the button was held
  });
  sort.addEventListener("change", () => {
    isSortChosen = true;
    want({ sort: sort.value });
  });
  search.addEventListener(
    "input",
    afterTyping(() => want({ search: search.value.trim() })),
  );
  // Rows must not move from under someone who is reaching for one.
  table.addEventListener("focusin", pause);
  table.addEventListener("pointerdown", pause);

  function filterBy(filter) {
    search.value = ""; // so that the rows are those that were counted
    want({ filter, search: "" });
    element.scrollIntoView({ block: "start" });
  }

  return { element, filterBy };
}

function usualSort(batch) {
  if (!hasEnded(batch)) return "ended";
  return isLabelled(batch) ? "confidence" : "input";
}

function sortChoice(batch) {
  const offered = Object.keys(SORTS).filter((name) => name !== "confidence" || isLabelled(batch));
  const option = (name) => h("option", { value: name, selected: name === usualSort(batch) }, SORTS[name].label);
  return h("select", { "aria-label": "Order" }, offered.map(option));
}

function filterLabel(filter) {
  const { label, known, ...others } = Object.fromEntries(new URLSearchParams(filter));
  if (label) return known ? `${known} given ${label}` : `Given ${label}`;
  return words(Object.values(others)[0] ?? "all");
}

function placeAfter(turn, rows) {
  if (turn === "First" || !rows.length) return FIRST;
  if (turn === "Last") return { isBackward: true };
  return turn === "Next" ? { after: rows.at(-1).cursor } : { isBackward: true, after: rows[0].cursor };
}

/** The service searches for a moment at a time. This yields the page so far after each of its replies. */
async function* growingPage(path, { filter, search, sort, place: { isBackward = false, after } }, signal) {
  const order = SORTS[sort].isDescending === isBackward ? "asc" : "desc";
  const query = { ...Object.fromEntries(new URLSearchParams(filter)), search: search || undefined, sort, order, after };
  const hasBehind = after !== undefined;
  const found = [];
  for (let isWhole = false; !isWhole;) {
    const reply = await get(`${path}/rows`, { query: { ...query, limit: PAGE_ROWS + 1 - found.length }, signal });
    found.push(...reply.data);
    query.after = reply.next_after;
    const [rows, hasAhead] = [found.slice(0, PAGE_ROWS), found.length > PAGE_ROWS];
    isWhole = hasAhead || !reply.has_more;
    yield isBackward
      ? { rows: rows.reverse(), hasBefore: hasAhead, hasAfter: hasBehind, isWhole }
      : { rows, hasBefore: hasBehind, hasAfter: hasAhead, isWhole };
  }
}

function noRows({ filter, search }, batch) {
  if (search) return emptyState("No row has that text", filter !== ALL && "Choose All to search the others.");
  if (!hasEnded(batch))
    return emptyState(filter === ALL ? "No row has ended yet" : "No such rows yet", "Rows appear here as they end.");
  return filter === ALL
    ? emptyState("No rows ran", "Retry starts the batch again.")
    : emptyState("No such rows", "Choose All to see the others.");
}
