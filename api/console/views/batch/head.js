// The top of a batch's view.

import { h } from "../../lib/dom.js";
import { compact, count, counted, duration, moment, rate } from "../../lib/format.js";
import {
  hasChecks,
  hasEnded,
  isInterrupted,
  keptFailures,
  nameOf,
  progressBar,
  progressOf,
  shortfallOf,
  statusBadge,
  wasRefused,
} from "../../parts/batch-facts.js";
import { figure } from "../../parts/blocks.js";
import { notice } from "../../parts/notices.js";

export function batchHead(batch) {
  const origin = batch.run && `run ${batch.run}`;
  const about = [batch.model, batch.precision, moment(batch.created_at), origin].filter(Boolean).join(" · ");
  const advice = adviceFor(batch);
  return [
    h(
      "header.page-head",
      h(
        "div",
        h("div.title", h("h1", { dir: "auto" }, nameOf(batch)), statusBadge(batch)),
        h("p.muted", about, " · ", h("span.mono", batch.id)),
      ),
      h("div.actions.batch-actions", buttons(batch)),
    ),
    h("div.slot", advice && notice(...advice)),
    !wasRefused(batch) && h("div.card.batch-progress", h("dl.figures", figures(batch)), progressBar(batch)),
  ];
}

function buttons(batch) {
  const { recipe, request_counts: counts } = batch;
  const endedRows = recipe ? recipe.rows + recipe.rejected : counts.completed + counts.failed;
  const canCancel = ["validating", "in_progress"].includes(batch.status) && !batch.run;
  const button = (selector, action, label) => h(selector, { "data-action": action }, label);
  const [again, download] =
    shortfallOf(batch) === "nothing" ? ["button.primary", "button"] : ["button", "button.primary"];
  return [
    button("button", "rename", "Rename"),
    button("button", "remove", "Delete"),
    h("span.slot", !wasRefused(batch) && button(again, "again", "Run again")),
    h("span.slot", canCancel && button("button", "cancel", "Cancel")),
    h("span.slot", (batch.can_retry || isInterrupted(batch)) && button("button", "retry", "Retry")),
    h("span.slot", endedRows > 0 && button(download, "download", "Download")),
  ];
}

function adviceFor(batch) {
  const { status } = batch;
  if (batch.stall) return ["warn", batch.stall.message];
  if (batch.run && batch.can_retry)
    return ["info", "The command that made this run tries its other rows again. Retry does so here, in a copy."];
  if (batch.errors && !wasRefused(batch)) return ["warn", `${batch.errors.data[0].message} Finished rows are kept.`];
  if (status === "validating") return ["info", "Every line of the file is being checked. Rows start once it passes."];
  if (status === "expired") return ["warn", "The completion window ended first. Retry runs the remaining rows."];
  return batch.notices.length ? ["warn", batch.notices.join(" ")] : null;
}

function rowFigures(batch) {
  const { good, total, unit } = progressOf(batch);
  const { dataset, recipe, request_counts: counts } = batch;
  if (recipe) {
    const source = recipe.target ? `of ${count(total)}` : `from ${count(good)} of ${counted(total, "input row")}`;
    const keptEmpty = recipe.steps.reduce((sum, step) => sum + keptFailures(step), 0);
    const remarks = [
      `${count(recipe.failed - keptEmpty)} for an error`,
      keptEmpty > 0 && `${counted(keptEmpty, "failed answer")} left empty in kept rows`,
    ];
    return [
      figure("Rows written", count(recipe.rows), source),
      figure("Rejected", count(recipe.rejected), remarks.filter(Boolean).join("; ")),
    ];
  }
  return [
    figure(`Rows ${unit}`, count(good), `of ${count(total)}`),
    hasChecks(batch)
      ? figure("Rejected", count(dataset.attempts - dataset.accepted), `of ${counted(dataset.attempts, "attempt")}`)
      : figure("Failed or cancelled", count(counts.failed), counts.failed === 1 ? "row" : "rows"),
  ];
}

function figures(batch) {
  const { progress, usage, request_counts: counts } = batch;
  const endedAt = batch.completed_at ?? batch.cancelled_at ?? batch.expired_at ?? batch.failed_at;
  const rows = batch.recipe?.input_rows_done ?? counts.completed;
  const rowsPerS = progress.working_s ? rows / progress.working_s : null;
  return [
    rowFigures(batch),
    rows > 0 && !usage.output_tokens
      ? figure("Rows a second", rate(rowsPerS), `${compact(usage.input_tokens)} tokens read`)
      : figure("Tokens a second", rate(progress.tokens_per_s), `${compact(usage.output_tokens)} written`),
    hasEnded(batch)
      ? figure("Took", duration(progress.working_s), `ended ${moment(endedAt)}`)
      : figure(
          "Time left",
          duration(progress.seconds_left),
          progress.seconds_left === null ? "not known yet" : "at this pace",
        ),
  ];
}
