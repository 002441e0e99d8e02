import { h } from "../../lib/dom.js";
import { count, duration, excerpt, moment, rate } from "../../lib/format.js";
import {
  datasetOf,
  nameOf,
  progressBar,
  progressOf,
  statusBadge,
  wasRefused,
  withSettings,
} from "../../parts/batch-facts.js";
import { newestFirstCard } from "../../parts/newest-first.js";
import { emptyState, withCode } from "../../parts/notices.js";

const PAGE_BATCHES = 8;

export function batchesCard(signal) {
  const item = (batch) => withSettings(batch).then(batchItem);
  return newestFirstCard("Batches", "v1/batches", signal, { limit: PAGE_BATCHES, item, none: noBatches });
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
