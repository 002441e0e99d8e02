// From a file to a running batch, with a preview of the prompts on the way. There is one draft, which outlasts a visit.

import { ApiError, get, isAbort, post } from "../../lib/api.js";
import { h, whileBusy } from "../../lib/dom.js";
import { card } from "../../parts/blocks.js";
import { controlAt, field, inFormTerms, labelOf, markInvalid, readFields, writeFields } from "../../parts/fields.js";
import { errorSlot } from "../../parts/notices.js";
import { filePicker } from "./file-picker.js";
import { previewPane } from "./preview.js";
import { batchSettings } from "./settings.js";

const PREVIEW_ROWS = 3;
const TRIAL_ROWS = 5;
const TYPING_PAUSE_MS = 250;
export const MAX_NAME_CHARS = 512;

let draft;
const theDraft = () => (draft ??= newDraft());

export function newBatchView() {
  return theDraft().view;
}

/** Replaces the draft with a batch's `settings`, and shows it. `changes` are to its dataset. */
export async function draftFrom({ request }, name, changes) {
  const file = await storedFile(request.input_file_id);
  const { dataset, model, seed, defaults } = request;
  theDraft().fillFrom(file, { ...(dataset ?? { model, seed, ...defaults }), ...changes }, name);
  location.hash = "#/new";
}

/** Null if it is gone, or if there never was one. */
export async function storedFile(id) {
  if (!id) return null;
  return get(`v1/files/${id}`).catch((error) => {
    if (error.status !== 404) throw error;
    return null;
  });
}

/** So that a batch speaks of its settings as the form did. */
export function inDraftTerms(message, options) {
  return inFormTerms(theDraft().view, message, options);
}

export function labelInDraft(name) {
  const control = controlAt(theDraft().view, name);
  return control ? labelOf(control) : name;
}

function newDraft() {
  const errors = errorSlot();
  const picker = filePicker(useFile, { takesOpenAi: true });
  const settings = batchSettings();
  const preview = previewPane((message) => inFormTerms(view, message, { isAboutFile: true }), skipBadLines);
  const naming = field("text", "metadata", "Name", { placeholder: "the file's", maxlength: MAX_NAME_CHARS });
  const starter = (selector, label, isTrial) => {
    const button = h(selector, { type: "button", onclick: () => whileBusy(button, () => startBatch(isTrial)) }, label);
    return button;
  };
  const trial = starter("button.large", `Try ${TRIAL_ROWS} rows`, true);
  const starters = h("div.starters", trial, starter("button.primary.large", "Start batch", false));
  const form = h(
    "div.stack",
    card("1. File", null, h("div.stack.padded", picker.element, settings.reading)),
    settings.cards,
  );
  let file = null;
  let readingIsFor = null; // the name of a file
  let isNewFile = false;
  let openAiEndpoint = null; // set for an OpenAI batch file, whose lines are requests already
  let origin = { given: {}, asRead: {} }; // what the form was filled from
  let previewing = new AbortController();
  let typingTimer;
  let idempotencyKey = newKey();

  function useFile(stored) {
    if (stored) {
      // Leave to skip lines was given for one upload. The rest also holds for a mended copy.
      const { skip_invalid: _, ...others } = readFields(settings.reading);
      if (readingIsFor !== null) writeFields(settings.reading, stored.filename === readingIsFor ? others : {});
      const isOtherFile = readingIsFor !== null && stored.filename !== readingIsFor;
      if (isOtherFile && readFields(naming).metadata === origin.name) writeFields(naming, {});
      readingIsFor = stored.filename;
    }
    [file, isNewFile] = [stored, true];
    settings.showColumns([]);
    showKind(null);
    noteChange();
    refreshPreview();
  }

  function showKind(endpoint) {
    openAiEndpoint = endpoint;
    settings.showForOpenAi((trial.hidden = endpoint !== null));
  }

  function fillFrom(stored, given, name) {
    picker.use(stored);
    settings.write(given);
    writeFields(naming, { metadata: name });
    origin = { name, given, asRead: settings.read() };
    if (stored) return;
    readingIsFor = null;
    errors.show({ message: "That batch's file is no longer stored. Choose it again." });
  }

  /** A setting that was left alone goes on exactly as it was given, even if no field can spell it. */
  function readSettings() {
    const [{ given, asRead }, now] = [origin, settings.read()];
    const isUnchanged = ([name]) => JSON.stringify(now[name]) === JSON.stringify(asRead[name]);
    return { ...now, ...Object.fromEntries(Object.entries(given).filter(isUnchanged)) };
  }

  function skipBadLines() {
    writeFields(settings.reading, { ...readFields(settings.reading), skip_invalid: true });
    noteChange();
    refreshPreview();
  }

  function noteChange() {
    errors.show(null);
    idempotencyKey = newKey();
    clearTimeout(typingTimer);
  }

  async function refreshPreview() {
    previewing.abort();
    const { signal } = (previewing = new AbortController());
    if (!file) return preview.showNothing();
    const ask = (dataset) => post(`v1/files/${file.id}/preview`, { dataset, rows: PREVIEW_ROWS }, { signal });
    try {
      if (isNewFile) {
        preview.showLoading();
        const plain = await ask({});
        showKind(plain.format === "openai" ? endpointOf(plain) : null);
        settings.showColumns(plain.columns);
        isNewFile = false;
      }
      const dataset = readSettings();
      const found = await ask(dataset);
      settings.showColumns(found.columns);
      markInvalid(view, null);
      preview.show(found, dataset.skip_invalid);
    } catch (error) {
      if (isAbort(error)) return;
      markInvalid(view, error);
      preview.showError(inFormTerms(view, error.message));
    }
  }

  function batchRequest(isTrial) {
    if (!file) throw new ApiError({ message: "Choose a file first, and let its upload finish." });
    const [dataset, typedName] = [readSettings(), readFields(naming).metadata?.trim()];
    const name = isTrial ? `Trial of ${typedName || file.filename}`.slice(0, MAX_NAME_CHARS) : typedName;
    const common = { input_file_id: file.id, ...(name && { metadata: { name } }) };
    if (openAiEndpoint === null) return { ...common, dataset: isTrial ? shortened(dataset) : dataset };
    if (openAiEndpoint === "/v1/embeddings") return { ...common, endpoint: openAiEndpoint }; // the form is for text
    const { model, seed, ...defaults } = dataset;
    return { ...common, endpoint: openAiEndpoint, model, seed, defaults };
  }

  async function startBatch(isTrial) {
    errors.show(null);
    try {
      clearTimeout(typingTimer);
      await refreshPreview();
      const request = batchRequest(isTrial);
      if (preview.isBlocked())
        throw new ApiError({ message: "The batch was not started. The preview says what to fix." });
      const headers = { "Idempotency-Key": `${idempotencyKey}-${isTrial}` };
      const batch = await post("v1/batches", request, { headers });
      idempotencyKey = newKey();
      picker.keepFile();
      location.hash = `#/batches/${batch.id}`;
    } catch (error) {
      errors.show({ code: error.code, message: inFormTerms(view, error.message) });
      if (error.param) markInvalid(view, error)?.focus();
    }
  }

  form.addEventListener("input", (event) => {
    if (event.target.type === "file") return;
    noteChange();
    typingTimer = setTimeout(refreshPreview, TYPING_PAUSE_MS);
  });
  naming.addEventListener("input", () => (idempotencyKey = newKey()));
  const view = h(
    "div.stack",
    h(
      "header.page-head",
      h(
        "div",
        h("h1", "New batch"),
        h("p.muted", "The service does the work, so it goes on when you close this page."),
      ),
    ),
    h("div.new-batch", form, h("div.stack.beside", preview.element, naming, errors.element, starters)),
  );
  picker.acceptDrops(view);
  return { view, fillFrom };
}

function shortened({ max_attempts: _, ...dataset }) {
  const few = (most = Infinity) => Math.min(most, TRIAL_ROWS);
  const { limit, samples, target } = dataset;
  return { ...dataset, limit: few(limit), samples: samples && few(samples), target: target && few(target) };
}

function endpointOf(preview) {
  const { url, body } = preview.rows.find((row) => row.fields).fields;
  return url ?? (body?.messages ? "/v1/chat/completions" : "/v1/completions");
}

/** Pressing Start again after a lost reply then finds the same batch. `randomUUID` would need HTTPS. */
export function newKey() {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}
