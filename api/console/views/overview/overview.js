// The first view: how fast the service is going, and on what.

import { get } from "../../lib/api.js";
import { h, patch } from "../../lib/dom.js";
import { compact, count, counted, rate, UNKNOWN } from "../../lib/format.js";
import { monitor, watchMonitor } from "../../lib/monitor.js";
import { poll } from "../../lib/poll.js";
import { card, figure } from "../../parts/blocks.js";
import { speedChart } from "../../parts/charts.js";
import { errorSlot, loading } from "../../parts/notices.js";
import { batchesCard } from "./batches.js";
import { jobsCard } from "./jobs.js";
import { workerList } from "./workers.js";

export function overviewView(signal) {
  const errors = errorSlot();
  const [figures, chart, workers] = [h("dl.card.figures"), h("div.padded"), h("div")];
  let stats = null;

  function show() {
    patch(figures, headlineFigures(stats));
    patch(chart, monitor.speeds.length ? speedChart(monitor.speeds) : loading());
    patch(workers, monitor.workers ? workerList(monitor.workers) : loading());
  }

  async function refreshStats() {
    stats = await get("v1/stats", { signal });
    show();
  }

  watchMonitor(show, signal);
  poll(refreshStats, { everyMs: 2000, signal, report: errors.showOfPoll });
  return h(
    "div.stack",
    h("header.page-head", h("h1", "Overview"), h("a.button.primary", { href: "#/new" }, "New batch")),
    errors.element,
    figures,
    h("div.overview-pair", card("Tokens a second", null, chart), card("Workers", null, workers)),
    batchesCard(signal),
    jobsCard(signal),
  );
}

function headlineFigures(stats) {
  const depth = (label, rows, jobs) =>
    figure(label, stats ? count(rows + jobs) : UNKNOWN, stats && `${counted(rows, "row")}, ${counted(jobs, "job")}`);
  const { queue, totals } = stats ?? {};
  return [
    figure("Speed", rate(monitor.error ? null : monitor.speeds.at(-1)?.tokensPerS), "tokens a second"),
    depth("Queued", queue?.queued_rows, queue?.queued_jobs),
    depth("With workers", queue?.running_rows, queue?.running_jobs),
    figure(
      "Completed",
      count(totals?.completed),
      totals && `${compact(totals.completion_tokens)} tokens, ${count(totals.failed)} failed`,
    ),
  ];
}
