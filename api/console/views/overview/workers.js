import { h } from "../../lib/dom.js";
import { count, counted, ranges, rate } from "../../lib/format.js";
import { meter } from "../../parts/charts.js";
import { emptyState, notice } from "../../parts/notices.js";

export function workerList(workers) {
  if (!workers.length) return emptyState("No workers", "Each appears here once it has loaded its model.");
  return h("ul.list.workers", { tabindex: 0, "aria-label": "Each worker" }, workers.map(workerItem));
}

function workerItem(worker) {
  const { running = 0, waiting = 0, kv_pages_used: used = 0, kv_pages_total: pages = 1 } = worker.load;
  const tags = [
    worker.cpus.length > 0 && `${worker.cpus.length > 1 ? "CPUs" : "CPU"} ${ranges(worker.cpus)}`,
    counted(worker.threads, "thread"),
    worker.precision,
    worker.kernel,
  ];
  return h(
    "li",
    h("div.spread", h("strong", worker.model), h("span.amount", `${rate(worker.load.tokens_per_s)} tok/s`)),
    h("p.muted", `${worker.hostname} · pid ${worker.pid} · ${count(worker.context_tokens)}-token context`),
    h(
      "div.tags",
      tags.map((tag) => tag && h("span.tag", tag)),
    ),
    gauge(
      "Slots",
      running,
      worker.max_batch,
      `${running} of ${worker.max_batch}${waiting ? `, ${waiting} waiting` : ""}`,
    ),
    gauge("KV cache", used, pages, `${Math.round((100 * used) / pages)}%`),
    worker.notices.map((text) => notice("warn", text)),
  );
}

function gauge(label, used, total, text) {
  return h("div.gauge", h("div.spread.muted", h("span", label), h("span", text)), meter(label, total, { good: used }));
}
