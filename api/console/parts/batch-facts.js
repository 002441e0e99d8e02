// What the overview and a batch's own view both say about it.

import { get } from "../lib/api.js";
import { badge } from "./blocks.js";
import { meter } from "./charts.js";

const knownSettings = new Map();

export function wasRefused(batch) {
  return batch.status === "failed" && !batch.in_progress_at;
}

export function hasEnded(batch) {
  return ["completed", "failed", "expired", "cancelled"].includes(batch.status);
}

/** Adds `settings`, which are fetched again only when the batch has moved on. */
export async function withSettings(batch) {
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
  return batch.metadata?.name?.trim() || batch.settings.input.filename || batch.id;
}

/** How a completed batch fell short, if it did: "nothing" is usable, its "target" was missed, or "some" rows failed. */
export function shortfallOf(batch) {
  if (batch.status !== "completed") return null;
  const { dataset, recipe, request_counts: counts } = batch;
  const [usable, target] = [recipe?.rows ?? dataset?.accepted ?? counts.completed, (recipe ?? dataset)?.target];
  if (usable === 0) return "nothing";
  if (target) return usable < target ? "target" : null;
  return (recipe ?? counts).failed ? "some" : null;
}

export function statusBadge(batch) {
  if (batch.stall?.code === "run_interrupted") return badge("cancelled", "Interrupted");
  const shortfall = shortfallOf(batch);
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
