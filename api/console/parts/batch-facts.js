// What the overview and a batch's own view both say about it.

import { get } from "../lib/api.js";
import { meter } from "./charts.js";

const names = new Map();

export function wasRefused(batch) {
  return batch.status === "failed" && !batch.in_progress_at;
}

export function hasEnded(batch) {
  return ["completed", "failed", "expired", "cancelled"].includes(batch.status);
}

/** The name of its input file or, once that is deleted, its id. */
export async function nameOf(batch) {
  const fileId = batch.input_file_id;
  if (!names.has(fileId)) {
    const file = await get(`v1/files/${fileId}`).catch((error) => {
      if (error.status !== 404) throw error;
    });
    names.set(fileId, file?.filename);
  }
  return names.get(fileId) ?? batch.id;
}

/** A batch with a target counts accepted rows, since its number of attempts is open. */
export function progressOf({ dataset, request_counts: counts }) {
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
  return JSON.stringify([batch.status, batch.in_progress_at, batch.request_counts, batch.dataset]);
}
