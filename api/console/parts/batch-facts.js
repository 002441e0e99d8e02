// What the overview and a batch's own view both say about it.

import { get } from "../lib/api.js";
import { noteStall } from "../lib/monitor.js";
import { badge } from "./blocks.js";
import { meter } from "./charts.js";

const WAITING_ITS_TURN = ["workers_busy", "service_busy"];
const FOLDER_FILENAME = "folder.jsonl"; // as the command line uploads any folder

const knownSettings = new Map();

export function wasRefused(batch) {
  return batch.status === "failed" && !batch.in_progress_at;
}

export function hasEnded(batch) {
  return ["completed", "failed", "expired", "cancelled"].includes(batch.status);
}

export function isInterrupted(batch) {
  return batch.stall?.code === "run_interrupted";
}

/** Adds `settings`, which are fetched again only when the batch has moved on. */
export async function withSettings(batch) {
  if (batch.stall && !batch.run && !WAITING_ITS_TURN.includes(batch.stall.code)) noteStall();
  const stage = [batch.status, batch.completed_at, batch.cancelled_at].join();
  let known = knownSettings.get(batch.id);
  if (known?.stage !== stage) {
    known = { stage, settings: await get(`v1/batches/${batch.id}/settings`) };
    knownSettings.set(batch.id, known);
  }
  return { ...batch, settings: known.settings };
}

export function forgetSettings(id) {
  knownSettings.delete(id);
}

/** Its `dataset` as it was asked for. Empty for other kinds of batch. */
export function datasetOf(batch) {
  return batch.settings.request.dataset ?? {};
}

export function isLabelled(batch) {
  return Boolean(datasetOf(batch).labels || datasetOf(batch).scale);
}

export function nameOf(batch) {
  return batch.metadata?.name?.trim() || inputNameOf(batch.settings) || batch.id;
}

export function inputNameOf({ input: { filename } }) {
  return filename === FOLDER_FILENAME ? "A folder of documents" : filename;
}

export function isTrial({ settings }) {
  return Boolean(settings.request.recipe?.dry_run);
}

/** Of a step, the rows whose answer failed but which went on. */
export function keptFailures(step) {
  return Object.values(step.failed).reduce((sum, rows) => sum + rows, 0);
}

/** Of a comparison, those of "A" and "B" that have answered no row. */
export function failedSides({ recipe }) {
  const hasFailed = (step) => step?.rows_out > 0 && keptFailures(step) === step.rows_out;
  return ["A", "B"].filter((_, index) => recipe?.is_comparison && hasFailed(recipe.steps[index]));
}

/** How a completed batch fell short, if it did: "nothing" is usable, its "target" was missed, or "some" rows failed. */
export function shortfallOf(batch) {
  if (batch.status !== "completed") return null;
  const { dataset, recipe, request_counts: counts } = batch;
  const [usable, target] = [recipe?.rows ?? dataset?.accepted ?? counts.completed, (recipe ?? dataset)?.target];
  if (usable === 0 || failedSides(batch).length) return "nothing";
  if (target) return usable < target ? "target" : null;
  return (recipe ?? counts).failed ? "some" : null;
}

export function statusBadge(batch) {
  if (isInterrupted(batch)) return badge("cancelled", "Interrupted");
  if (batch.stall) return badge("stalled", WAITING_ITS_TURN.includes(batch.stall.code) ? "Waiting" : "Stalled");
  const [shortfall, sides] = [shortfallOf(batch), failedSides(batch)];
  if (shortfall && sides.length) return badge("failed", sides.length > 1 ? "All failed" : `Side ${sides[0]} failed`);
  if (shortfall === "nothing")
    return badge("failed", hasChecks(batch) || batch.recipe ? "None accepted" : "All failed");
  if (shortfall) return badge("rejected", shortfall === "target" ? "Fell short" : "Some failed");
  return wasRefused(batch) ? badge("failed", "Refused") : badge(batch.status);
}

/** A batch with a target counts accepted rows, since its number of attempts is open. */
export function progressOf({ dataset, recipe, request_counts: counts }) {
  if (recipe?.target) return { good: recipe.rows, unfinished: 0, total: recipe.target, unit: "written" };
  if (recipe) return { good: recipe.input_rows_done, unfinished: 0, total: recipe.input_rows, unit: "input rows" };
  if (dataset?.target) return { good: dataset.accepted, unfinished: 0, total: dataset.target, unit: "accepted" };
  return { good: counts.completed, unfinished: counts.failed, total: counts.total, unit: "completed" };
}

export function progressBar(batch) {
  const { good, unfinished, total } = progressOf(batch);
  return meter("Progress", total, { good, [batch.status.startsWith("cancel") ? "idle" : "bad"]: unfinished });
}

/** Whether its answers are judged, so that only the accepted ones make the dataset. */
export function hasChecks(batch) {
  return typeof batch.dataset?.accepted === "number";
}

/** A text that differs whenever a batch's rows may, so that nothing is fetched again for a batch at rest. */
export function versionOf(batch) {
  const { gold, calibrate } = datasetOf(batch);
  return JSON.stringify([batch.status, batch.in_progress_at, batch.request_counts, batch.dataset, gold, calibrate]);
}
