// What the buttons of a batch do. Each action takes the batch's path, and the batch.

import { post, send } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { hasEnded, isTrial, nameOf } from "../../parts/batch-facts.js";
import { confirmDialog, openDialog } from "../../parts/dialogs.js";
import { field, readFields } from "../../parts/fields.js";
import { errorSlot } from "../../parts/notices.js";
import { compareDraftFrom } from "../compare/compare.js";
import { MAX_NAME_CHARS, TRIAL_PREFIX } from "../draft.js";
import { batchDraftFrom, draftFrom } from "../new-batch/new-batch.js";
import { recipeDraftFrom } from "../recipe/recipe.js";
import { goOnInCopy } from "./copy.js";
import { openDownloads } from "./downloads.js";

export const ACTIONS = {
  download: openDownloads,
  retry: (path, batch) => (batch.run ? goOnInCopy(batch) : post(`${path}/retry`)),
  again: (_, batch) => toDraft(batch, isTrial(batch) ? draftNameOf(batch) : nextName(nameOf(batch))),
  edit: (_, batch) => toDraft(batch, draftNameOf(batch)),
  skip: (_, batch) => draftFrom(batch.settings, draftNameOf(batch), { skip_invalid: true }),
  cancel,
  rename,
  remove,
};

function draftNameOf(batch) {
  return isTrial(batch) ? nameOf(batch).replace(TRIAL_PREFIX, "") : batch.metadata?.name;
}

function toDraft(batch, name) {
  const { dataset } = batch.settings;
  if (!batch.recipe || (dataset && !dataset.embed)) return batchDraftFrom(batch, name);
  return batch.recipe.is_comparison ? compareDraftFrom(batch) : recipeDraftFrom(batch, name);
}

async function cancel(path) {
  const explanation = "Finished rows are kept, and Retry runs the rest later.";
  if (await confirmDialog("Cancel this batch?", explanation, "Cancel batch")) await post(`${path}/cancel`);
}

function rename(path, batch) {
  const { name: _, ...others } = batch.metadata ?? {};
  const naming = field("text", "name", "Name", { value: nameOf(batch), maxlength: MAX_NAME_CHARS, autofocus: true });
  const save = ({ name = "" }) => post(path, { metadata: name.trim() ? { ...others, name: name.trim() } : others });
  const closed = formDialog("Rename this batch", [naming], h("button.primary", "Save"), save);
  naming.querySelector("input").select();
  return closed;
}

function remove(path, batch) {
  const { filename, is_available: hasFile } = batch.settings.input;
  const explanation = batch.run
    ? "The run's folder is removed, so its command would start from the first row. Your input and output files stay."
    : `${hasEnded(batch) ? "Its" : "It will stop, and its"} rows and results cannot be brought back.`;
  const hint = "Other batches of that file could no longer be run again.";
  const fileChoice =
    hasFile && !batch.run && field("flag", "with_file", `Also delete the service's copy of ${filename}`, { hint });
  const body = [h("p.muted", explanation), fileChoice];
  return formDialog("Delete this batch?", body, h("button.danger", "Delete batch"), async ({ with_file: withFile }) => {
    await deleteIfThere(path);
    if (withFile) await deleteIfThere(`v1/files/${batch.input_file_id}`);
    location.hash = "#/";
  });
}

function deleteIfThere(path) {
  return send("DELETE", path).catch((error) => {
    if (error.status !== 404) throw error;
  });
}

/** Stays open, with the error, if `submit` fails. Resolves when it has closed. */
function formDialog(title, body, button, submit) {
  const errors = errorSlot();
  const form = h("form.stack", body, errors.element, h("div.actions", button));
  const dialog = openDialog(title, form);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    submit(readFields(form)).then(() => dialog.close(), errors.show);
  });
  return new Promise((resolve) => dialog.addEventListener("close", resolve));
}

/** "Tickets" is followed by "Tickets (2)", and that by "Tickets (3)". */
function nextName(name) {
  const [, stem, number = 1] = /^(.*?)(?: \((\d{1,6})\))?$/s.exec(name);
  const suffix = ` (${Number(number) + 1})`;
  return stem.slice(0, MAX_NAME_CHARS - suffix.length) + suffix;
}
