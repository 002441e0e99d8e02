import { get } from "../../lib/api.js";
import { h, onPress, patch } from "../../lib/dom.js";
import { count, duration, excerpt, moment, rate } from "../../lib/format.js";
import { poll } from "../../lib/poll.js";
import {
  datasetOf,
  nameOf,
  progressBar,
  progressOf,
  statusBadge,
  wasRefused,
  withSettings,
} from "../../parts/batch-facts.js";
import { card } from "../../parts/blocks.js";
import { emptyState, errorSlot, loading, withCode } from "../../parts/notices.js";

const PAGE_BATCHES = 8;

export function batchesCard(signal) {
  const errors = errorSlot();
  const [list, pager] = [h("div", loading()), h("div.actions")];
  const cursors = []; // the last id of each page before this one
  let page = null;

  async function refresh() {
    const after = cursors.at(-1);
    const found = await get("v1/batches", { query: { limit: PAGE_BATCHES, after }, signal });
    const batches = await Promise.all(found.data.map(withSettings));
    if (after !== cursors.at(-1)) return;
    page = found;
    patch(list, batches.length ? h("ul.list", batches.map(batchItem)) : noBatches());
    const turn = (label, canTurn) =>
      h("button.small", { "data-turn": label, "aria-disabled": String(!canTurn) }, label);
    patch(pager, (page.has_more || after) && [turn("Newer", after), turn("Older", page.has_more)]);
  }

  const refreshNow = poll(refresh, { everyMs: 2000, signal, report: errors.showOfPoll });
  onPress(pager, "turn", (direction) => {
    if (direction === "Newer") cursors.pop();
    else if (cursors.at(-1) !== page.last_id) cursors.push(page.last_id);
    refreshNow();
  });
  return card("Batches", pager, errors.element, list);
}

function noBatches() {
  return emptyState(
    "No batches yet",
    h("a", { href: "#/new" }, "Start one from a file"),
    ", or run ",
    h("code", "promptmill submit FILE"),
    ".",
  );
}

function batchItem(batch) {
  const { good, total, unit } = progressOf(batch);
  const { tokens_per_s: speed, seconds_left: secondsLeft } = batch.progress;
  const pace = [speed && `${rate(speed)} tok/s`, secondsLeft && `${duration(secondsLeft)} left`].filter(Boolean);
  const when = `${moment(batch.created_at)}${batch.run ? ", in a terminal" : ""}`;
  const about = [when, batch.model?.split("/").at(-1), excerpt(datasetOf(batch).template ?? "")];
  const done = wasRefused(batch) ? "The file was refused" : `${count(good)} of ${count(total)} ${unit}`;
  return h(
    "li.batch-item.linked",
    h(
      "div",
      h("a.name", { href: `#/batches/${batch.id}`, dir: "auto" }, nameOf(batch)),
      h("p.muted.one-line", about.filter(Boolean).join(" · ")),
      batch.stall && !batch.run && h("small.warn", withCode(batch.stall.message)),
    ),
    h("div.gauge", h("div.spread", h("span", done), h("span.muted", pace.join(" · "))), progressBar(batch)),
    statusBadge(batch),
  );
}
