// A run belongs to its command, which wrote its files. So the console retries or calibrates a copy of it.

import { post } from "../../lib/api.js";
import { nameOf } from "../../parts/batch-facts.js";
import { confirmDialog } from "../../parts/dialogs.js";

/** `changes` are to its dataset. */
export async function goOnInCopy(batch, changes) {
  const { request } = batch.settings;
  const work =
    request.dataset || batch.recipe ? "Answers that the cache has are not generated again." : "Every line runs again.";
  const explanation = `This run was made in a terminal, and stays as it is. A new batch gets its file and settings. ${work}`;
  if (!(await confirmDialog("Go on in a copy?", explanation, "Start the copy", "primary"))) return;
  const changed = changes && { dataset: { ...request.dataset, ...changes } };
  const copy = await post("v1/batches", { ...request, ...changed, metadata: { name: nameOf(batch) } });
  location.hash = `#/batches/${copy.id}`;
}
