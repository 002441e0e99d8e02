// The top of a batch's view.

import { h } from "../../lib/dom.js";
import { compact, count, counted, duration, moment, rate } from "../../lib/format.js";
import { hasChecks, hasEnded, progressBar, progressOf, wasRefused } from "../../parts/batch-facts.js";
import { badge, figure } from "../../parts/blocks.js";
import { notice } from "../../parts/notices.js";

export function batchHead(batch, name) {
  const about = [batch.model, batch.precision, moment(batch.created_at)].filter(Boolean).join(" · ");
  const advice = adviceFor(batch);
  return [
    h(
      "header.page-head",
      h(
        "div",
        h("div.title", h("h1", { dir: "auto" }, name), badge(batch.status)),
        h("p.muted", about, " · ", h("span.mono", batch.id)),
      ),
      h("div.actions", buttons(batch)),
    ),
    h("div.slot", advice && notice(...advice)),
    !wasRefused(batch) && h("div.card.batch-progress", h("dl.figures", figures(batch)), progressBar(batch)),
  ];
}

function buttons(batch) {
  const { completed, failed } = batch.request_counts;
  const button = (selector, action, label) => h(selector, { "data-action": action }, label);
  return [
    h("span.slot", ["validating", "in_progress"].includes(batch.status) && button("button", "cancel", "Cancel")),
    h("span.slot", batch.can_retry && button("button", "retry", "Retry")),
    h("span.slot", completed + failed > 0 && button("button.primary", "download", "Download")),
  ];
}

function metTarget({ dataset }) {
  return Boolean(dataset?.target) && dataset.accepted === dataset.target;
}

function adviceFor(batch) {
  const { status, dataset } = batch;
  if (batch.stall) return ["warn", batch.stall.message];
  if (batch.errors && !wasRefused(batch)) return ["warn", `${batch.errors.data[0].message} Finished rows are kept.`];
  if (status === "validating") return ["info", "Every line of the file is being checked. Rows start once it passes."];
  if (status === "expired") return ["warn", "The completion window ended first. Retry runs the remaining rows."];
  if (status === "completed" && dataset?.target && !metTarget(batch)) {
    const shortfall = `Only ${count(dataset.accepted)} of ${counted(dataset.target, "row")} passed in ${counted(dataset.attempts, "attempt")}.`;
    return ["warn", `${shortfall} See the causes below; then loosen the checks or allow more attempts in a new batch.`];
  }
  return batch.notices.length ? ["warn", batch.notices.join(" ")] : null;
}

function figures(batch) {
  const { good, total, unit } = progressOf(batch);
  const { dataset, progress, usage, request_counts: counts } = batch;
  const endedAt = batch.completed_at ?? batch.cancelled_at ?? batch.expired_at ?? batch.failed_at;
  return [
    figure(`Rows ${unit}`, count(good), `of ${count(total)}`),
    hasChecks(batch)
      ? figure("Rejected", count(dataset.attempts - dataset.accepted), `of ${counted(dataset.attempts, "attempt")}`)
      : figure("Failed or cancelled", count(counts.failed), counts.failed === 1 ? "row" : "rows"),
    figure("Tokens a second", rate(progress.tokens_per_s), `${compact(usage.output_tokens)} written`),
    hasEnded(batch)
      ? figure("Took", duration(Math.max(1, endedAt - batch.created_at)), `ended ${moment(endedAt)}`)
      : figure(
          "Time left",
          duration(progress.seconds_left),
          progress.seconds_left === null ? "not known yet" : "at this pace",
        ),
  ];
}
