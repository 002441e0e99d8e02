import { h } from "../../lib/dom.js";
import { count, counted, ranges, rate } from "../../lib/format.js";
import { badge } from "../../parts/blocks.js";
import { meter } from "../../parts/charts.js";
import { emptyState, notice } from "../../parts/notices.js";

/** Unless the list `isCurrent`, nothing is known of what the workers are doing. */
export function workerList(workers, isCurrent) {
  if (!workers.length) return emptyState("No workers", "Each appears here once it has loaded its model.");
  return h(
    "ul.list.workers",
    workers.map((worker) => workerItem(worker, isCurrent)),
  );
}

function workerItem(worker, isCurrent) {
  const tags = [
    worker.cpus.length > 0 && `${worker.cpus.length > 1 ? "CPUs" : "CPU"} ${ranges(worker.cpus)}`,
    counted(worker.threads, "thread"),
    worker.encoder && "encoder",
    worker.precision,
    worker.kernel,
  ];
  const speed = isCurrent ? `${rate(worker.load.tokens_per_s)} tok/s` : badge("out_of_reach");
  return h(
    "li",
    h("div.spread", h("strong", worker.model), h("span.amount", speed)),
    h("p.muted", `${worker.hostname} · pid ${worker.pid} · ${count(worker.context_tokens)}-token context`),
    h(
      "div.tags",
      tags.map((tag) => tag && h("span.tag", tag)),
    ),
    isCurrent && !worker.encoder && gauges(worker),
    worker.notices.map((text) => notice("warn", text)),
  );
}

function gauges({ load, max_batch: slots }) {
  const { running = 0, waiting = 0, kv_pages_used: used = 0, kv_pages_total: pages = 1 } = load;
  return h(
    "div.gauges",
    gauge("Slots", running, slots, `${running} of ${slots}${waiting ? `, ${waiting} waiting` : ""}`),
    gauge("KV cache", used, pages, `${Math.round((100 * used) / pages)}%`),
  );
}

function gauge(label, used, total, text) {
  return h("div.gauge", h("div.spread.muted", h("span", label), h("span", text)), meter(label, total, { good: used }));
}
