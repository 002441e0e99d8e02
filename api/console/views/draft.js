// The one rule for a view's draft and its result.
//
// - A draft lasts as long as the tab. Text that no batch has kept is replaced only after asking.
// - A field that is about the file is emptied when another file takes its place.
// - A result belongs to the draft that made it, and is marked as old while the draft differs from that.
// - A trial is a result that lasts until the next trial or start. Its answers stay in the cache.
// - An error goes at the next edit.

import { ApiError, get, post, send } from "../lib/api.js";
import { confirmDialog } from "../parts/dialogs.js";
import { field, setTyped } from "../parts/fields.js";
import { controlsOf, keepForm, typedIn, typedValues } from "../parts/kept-form.js";
import { errorSlot } from "../parts/notices.js";
import { filePicker } from "./new-batch/file-picker.js";

export const MAX_NAME_CHARS = 512;
export const TRIAL_PREFIX = "Trial of ";
const NAME_FIELD = "batch_name";
const UNNAMED = "Recipe"; // nothing else runs without a file

export function nameField() {
  return field("text", NAME_FIELD, "Name", { placeholder: "the file's", maxlength: MAX_NAME_CHARS });
}

/**
 * `onFile` gets the file object, or null. `result` is an inline batch. Call `attach` once the view is built.
 * In the view, `data-of="file"` marks what holds for files of one name, and `data-of="upload"` for one upload.
 */
export function keptDraft(name, { onFile, result, ...pickerOptions }) {
  const errors = errorSlot();
  const picker = filePicker(useFile, pickerOptions);
  let view;
  let file = null;
  let unanswered = {}; // the last request that was sent, until its batch is known
  let notes; // file, lastFile, keptValues and result, beside the view's own

  const naming = () => view.querySelector(`[name=${NAME_FIELD}]`);
  const typedName = () => naming().value.trim();
  const isText = (control) => !control.options && control.type !== "checkbox";
  const isUnkept = (control) =>
    controlsOf(view).some(([key, one]) => one === control && one.value.trim() && one.value !== notes.keptValues?.[key]);

  /** Everything that has a part in the result. */
  function contents() {
    const shaping = controlsOf(view).filter(([, control]) => control !== naming());
    return JSON.stringify([notes.file?.id, shaping.map(([, control]) => typedIn(control))]);
  }

  function noteChange() {
    errors.show(null);
    result?.markAsOld(Boolean(notes.result) && notes.result.contents !== contents());
  }

  function useFile(stored) {
    const last = notes.lastFile;
    if (stored && last && stored.id !== last.id) {
      const isOther = stored.filename !== last.filename;
      const marked = isOther ? "[data-of]" : "[data-of=upload]";
      for (const [, control] of controlsOf(view)) if (control.closest(marked)) setTyped(control, "");
      if (isOther && naming() && !isUnkept(naming())) setTyped(naming(), "");
    }
    notes.file = file = stored;
    notes.lastFile = stored ?? last;
    noteChange();
    onFile(stored);
  }

  function attach(built) {
    view = built;
    notes = keepForm(name, view);
    view.addEventListener("input", ({ target }) => target.type !== "file" && noteChange());
    picker.acceptDrops(view);
    if (notes.result) result.follow(notes.result.batchId);
    noteChange();
  }

  /** For each time that the view is shown. The file may have been deleted meanwhile. */
  function visit() {
    const wanted = notes.file;
    const check = (stored) => {
      if (notes.file !== wanted) return;
      if (!stored) loseFile(wanted.filename);
      else if (!file) picker.use(stored);
    };
    if (wanted) storedFile(wanted.id).then(check, errors.show);
    return view;
  }

  function loseFile(filename) {
    picker.use(null);
    notes.lastFile = null; // it is likely to be chosen again
    errors.show({ message: `${filename} is no longer stored. Choose it again.` });
  }

  /** Resolves to whether `controls` may be written over. */
  async function mayReplace(controls = controlsOf(view).map(([, control]) => control)) {
    const explanation = "It has changes that no batch has kept.";
    const isAtStake = controls.some((control) => isText(control) && isUnkept(control));
    return !isAtStake || confirmDialog("Replace your draft?", explanation, "Replace it");
  }

  /** From now on, what these hold can be had again from somewhere else. */
  function markAsKept(...controls) {
    const kept = controlsOf(view).filter(([, control]) => !controls.length || controls.includes(control));
    notes.keptValues = { ...notes.keptValues, ...Object.fromEntries(kept.map(([key, one]) => [key, typedIn(one)])) };
    noteChange();
  }

  /** Takes another batch's file and name, and has `write` fill in the rest. Resolves to whether it did. */
  async function replace(fileId, batchName, write) {
    const stored = await storedFile(fileId);
    if (!(await mayReplace())) return false;
    if (stored?.id !== file?.id || !file) picker.use(stored);
    if (naming()) setTyped(naming(), batchName ?? "");
    write();
    markAsKept();
    if (fileId && !stored) loseFile("That batch's file");
    return true;
  }

  async function create(path, request) {
    const body = JSON.stringify(request);
    // Pressing again after a lost reply finds the same batch. `randomUUID` would need HTTPS.
    if (body !== unanswered.body) unanswered = { body, key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
    const created = await post(path, request, { headers: { "Idempotency-Key": unanswered.key } });
    unanswered = {};
    if (notes.result?.isTrial) {
      send("DELETE", `v1/batches/${notes.result.batchId}`).catch(console.warn);
      notes.result = null;
      result.clear();
    }
    return created;
  }

  /** Creates a batch, or what `path` holds, which keeps the draft's text and file. */
  async function start(request, path = "v1/batches") {
    const values = typedValues(view);
    const created = await create(path, request);
    notes.keptValues = values;
    picker.keepFile();
    return created;
  }

  /** Creates a batch that is followed in the view. */
  async function startResult(request, { isTrial = false } = {}) {
    const madeFrom = contents();
    const batch = await (isTrial ? create("v1/batches", request) : start(request));
    notes.result = { batchId: batch.id, contents: madeFrom, isTrial };
    result.follow(batch.id);
    result.element.scrollIntoView({ block: "start" });
    noteChange();
    return batch;
  }

  /** Tries the request, or runs it whole and goes to its batch. Either is named after the draft. */
  async function run(request, isTrial) {
    const name = typedName();
    const title = isTrial ? (TRIAL_PREFIX + (name || file?.filename || UNNAMED)).slice(0, MAX_NAME_CHARS) : name;
    const named = {
      input_file_id: file?.id,
      ...request,
      ...((title || !file) && { metadata: { name: title || UNNAMED } }),
    };
    if (isTrial) return startResult(named, { isTrial });
    const batch = await start(named);
    location.hash = `#/batches/${batch.id}`;
    return batch;
  }

  /** `message` is the error's, in the view's words. */
  function fail(error, message = error.message) {
    // A step's other file can be missing too.
    const isInputGone = error.code === "file_not_found" && error.status === 404;
    if (isInputGone && file) loseFile(file.filename);
    else errors.show({ code: error.code, message });
  }

  return {
    picker,
    errors,
    attach,
    visit,
    mayReplace,
    markAsKept,
    replace,
    start,
    startResult,
    run,
    fail,
    noteChange,
    notes: () => notes,
    file: () => file,
    requiredFile() {
      if (!file) throw new ApiError({ message: "Choose a file first, and let its upload finish." });
      return file;
    },
    typedName,
    /** Whether that batch is the result of the draft as it stands. */
    hasMade: (batch) => notes.result?.batchId === batch.id && notes.result.contents === contents(),
    /** Unless the user has typed one. */
    suggestName(suggested) {
      if (isUnkept(naming())) return;
      setTyped(naming(), suggested);
      markAsKept(naming());
    },
  };
}

/** Null if it is gone, or if there never was one. */
async function storedFile(id) {
  if (!id) return null;
  return get(`v1/files/${id}`).catch((error) => {
    if (error.status !== 404) throw error;
    return null;
  });
}
