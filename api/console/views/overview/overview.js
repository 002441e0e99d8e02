// The first view: how fast the service is going, and on what.

import { get } from "../../lib/api.js";
import { h, patch } from "../../lib/dom.js";
import { compact, count, counted, moment, rate, UNKNOWN } from "../../lib/format.js";
import { monitor, watchMonitor } from "../../lib/monitor.js";
import { poll } from "../../lib/poll.js";
import { card, figure } from "../../parts/blocks.js";
import { speedChart } from "../../parts/charts.js";
import { errorSlot, loading, notice } from "../../parts/notices.js";
import { batchesCard } from "./batches.js";
import { jobsCard } from "./jobs.js";
import { workerList } from "./workers.js";

export function overviewView(signal) {
  const errors = errorSlot();
  const [figures, chart, workers] = [h("dl.card.figures"), h("div.padded"), h("div")];
  const age = h("div.slot");
  let [stats, statsAtS] = [null, null];

  function show() {
    const isOld = Boolean(monitor.error && stats);
    patch(age, isOld && notice("warn", `The figures on this page are old. They were read on ${moment(statsAtS)}.`));
    view.classList.toggle("outdated", isOld);
    patch(figures, headlineFigures(stats));
    patch(chart, monitor.speeds.length ? speedChart(monitor.speeds) : loading());
    patch(workers, monitor.workers ? workerList(monitor.workers, !monitor.error) : loading());
  }

  async function refreshStats() {
    stats = await get("v1/stats", { signal });
    statsAtS = Date.now() / 1000;
    show();
  }

  const view = h(
    "div.stack",
    h("header.page-head", h("h1", "Overview"), h("a.button.primary", { href: "#/new" }, "New batch")),
    errors.element,
    age,
    figures,
    h("div.overview-pair", card("Tokens a second", null, chart), card("Workers", null, workers)),
    batchesCard(signal),
    jobsCard(signal),
  );
  watchMonitor(show, signal);
  poll(refreshStats, { everyMs: 2000, signal, report: errors.showOfPoll });
  return view;
}

function headlineFigures(stats) {
  const depth = (label, rows, jobs) =>
    figure(label, stats ? count(rows + jobs) : UNKNOWN, stats && `${counted(rows, "row")}, ${counted(jobs, "job")}`);
  const { queue, totals } = stats ?? {};
  return [
    figure("Speed", rate(monitor.speeds.at(-1)?.tokensPerS), "tokens a second"),
    depth("Queued", queue?.queued_rows, queue?.queued_jobs),
    depth("With workers", queue?.running_rows, queue?.running_jobs),
    figure(
      "Completed",
      count(totals?.completed),
      totals && `${compact(totals.completion_tokens)} tokens, ${count(totals.failed)} failed`,
    ),
  ];
}
