// From a file to a running batch, with a preview of the prompts on the way.

import { ApiError, isAbort, post } from "../../lib/api.js";
import { h, whileBusy } from "../../lib/dom.js";
import { parseJson } from "../../lib/json.js";
import { card } from "../../parts/blocks.js";
import { controlAt, inFormTerms, labelOf, markInvalid, readFields, writeFields } from "../../parts/fields.js";
import { keptDraft, nameField, trialName } from "../draft.js";
import { previewPane } from "./preview.js";
import { batchSettings } from "./settings.js";

const PREVIEW_ROWS = 3;
const TRIAL_ROWS = 5;
const TYPING_PAUSE_MS = 250;
const SHORTENED = ["limit", "samples", "target", "max_attempts"];

let built;
const theDraft = () => (built ??= newDraft());

export function newBatchView() {
  return theDraft().visit();
}

/** Replaces the draft with a batch's `settings`, and shows it. `changes` are to its dataset. */
export async function draftFrom({ request }, name, changes) {
  const { dataset, model, seed, defaults, metadata } = request;
  const beforeTrial = metadata?.shortened && parseJson(metadata.shortened);
  const settings = { ...(dataset ?? { model, seed, ...defaults }), ...beforeTrial, ...changes };
  const given = Object.fromEntries(Object.entries(settings).filter(([, value]) => value !== null));
  if (await theDraft().fillFrom(request.input_file_id, given, name)) location.hash = "#/new";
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
  const draft = keptDraft("batch", { onFile: useFile, takesOpenAi: true });
  const preview = previewPane((message) => inFormTerms(view, message, { isAboutFile: true }), skipBadLines);
  const starter = (selector, label, isTrial) => {
    const button = h(selector, { type: "button", onclick: () => whileBusy(button, () => startBatch(isTrial)) }, label);
    return button;
  };
  const trial = starter("button.large", `Try ${TRIAL_ROWS} rows`, true);
  let openAiEndpoint = null; // set for an OpenAI batch file, whose lines are requests already
  // A learner needs more rows than a trial has.
  const settings = batchSettings((isLearning) => (trial.hidden = isLearning || openAiEndpoint !== null));
  const starters = h("div.starters", trial, starter("button.primary.large", "Start batch", false));
  const form = h(
    "div.stack",
    card("1. File", null, h("div.stack.padded", draft.picker.element, settings.reading)),
    settings.cards,
  );
  let isNewFile = false;
  let previewing = new AbortController();
  let typingTimer;

  function useFile() {
    isNewFile = true;
    settings.showColumns([]);
    showKind(null);
    refreshPreview();
  }

  function showKind(endpoint) {
    openAiEndpoint = endpoint;
    settings.showForOpenAi(endpoint !== null);
  }

  function fillFrom(fileId, given, name) {
    return draft.replace(fileId, name, () => {
      settings.write(given);
      draft.notes().origin = { given, asRead: settings.read() };
      refreshPreview();
    });
  }

  /** A setting that was left alone goes on exactly as it was given, even if no field can spell it. */
  function readSettings() {
    const [{ given, asRead }, now] = [draft.notes().origin ?? { given: {} }, settings.read()];
    const isUnchanged = ([name]) => JSON.stringify(now[name]) === JSON.stringify(asRead[name]);
    return { ...now, ...Object.fromEntries(Object.entries(given).filter(isUnchanged)) };
  }

  function skipBadLines() {
    writeFields(settings.reading, { ...readFields(settings.reading), skip_invalid: true });
    draft.noteChange();
    refreshPreview();
  }

  async function refreshPreview() {
    const file = draft.file();
    clearTimeout(typingTimer);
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
      if (error.code === "file_not_found") return draft.fail(error);
      markInvalid(view, error);
      preview.showError(inFormTerms(view, error.message));
    }
  }

  function batchRequest(isTrial) {
    const [file, dataset, name] = [draft.requiredFile(), readSettings(), draft.typedName()];
    const metadata = isTrial ? trialMetadata(name || file.filename, dataset) : name && { name };
    const common = { input_file_id: file.id, ...(metadata && { metadata }) };
    if (openAiEndpoint === null) return { ...common, dataset: isTrial ? shortened(dataset) : dataset };
    if (openAiEndpoint === "/v1/embeddings") return { ...common, endpoint: openAiEndpoint }; // the form is for text
    const { model, seed, ...defaults } = dataset;
    return { ...common, endpoint: openAiEndpoint, model, seed, defaults };
  }

  async function startBatch(isTrial) {
    draft.errors.show(null);
    try {
      await refreshPreview();
      const request = batchRequest(isTrial);
      if (preview.isBlocked())
        throw new ApiError({ message: "The batch was not started. The preview says what to fix." });
      const batch = await draft.start(request);
      location.hash = `#/batches/${batch.id}`;
    } catch (error) {
      draft.fail(error, inFormTerms(view, error.message));
      if (error.param) markInvalid(view, error)?.focus();
    }
  }

  form.addEventListener("input", (event) => {
    if (event.target.type === "file") return;
    clearTimeout(typingTimer);
    typingTimer = setTimeout(refreshPreview, TYPING_PAUSE_MS);
  });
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
    h("div.new-batch", form, h("div.stack.beside", preview.element, nameField(), draft.errors.element, starters)),
  );
  draft.attach(view);
  return { view, visit: draft.visit, fillFrom };
}

/** It notes what the trial has changed, so that running it again runs the whole. */
function trialMetadata(name, dataset) {
  const whole = Object.fromEntries(SHORTENED.map((field) => [field, dataset[field] ?? null]));
  return { name: trialName(name), shortened: JSON.stringify(whole) };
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
