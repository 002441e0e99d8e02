// From a file to a running batch, with a preview of the prompts on the way.

import { ApiError, isAbort, post } from "../../lib/api.js";
import { afterTyping, busyButton, h } from "../../lib/dom.js";
import { card } from "../../parts/blocks.js";
import { controlAt, inFormTerms, labelOf, markInvalid, readFields, writeFields } from "../../parts/fields.js";
import { keptDraft, nameField } from "../draft.js";
import { funnelCards } from "../recipe/funnel.js";
import { inlineBatch } from "../recipe/inline-batch.js";
import { previewPane } from "./preview.js";
import { batchSettings } from "./settings.js";

const PREVIEW_ROWS = 3;

let built;
const theDraft = () => (built ??= newDraft());

export function newBatchView() {
  return theDraft().visit();
}

/** Replaces the draft with a batch's `settings`, and shows it. `changes` are to its dataset. */
export async function draftFrom({ request, dataset = null }, name, changes) {
  const { model, seed, defaults } = request;
  const settings = { ...(dataset ?? request.dataset ?? { model, seed, ...defaults }), ...changes };
  const given = Object.fromEntries(Object.entries(settings).filter(([, value]) => value !== null));
  if (await theDraft().fillFrom(request.input_file_id, given, name)) location.hash = "#/new";
}

/** A trial's draft is shown as it is, since the trial has a seed that the draft may leave open. */
export async function batchDraftFrom(batch, name) {
  if (theDraft().hasMade(batch)) location.hash = "#/new";
  else await draftFrom(batch.settings, name);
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
  const aboutFile = (message) => inFormTerms(view, message, { isAboutFile: true });
  const result = inlineBatch("Trial", funnelCards, aboutFile);
  const draft = keptDraft("batch", { onFile: useFile, result, takesOpenAi: true });
  const preview = previewPane(aboutFile, skipBadLines);
  const trial = busyButton("button.large", "Try a few rows", () => startBatch(true));
  let openAiEndpoint = null; // set for an OpenAI batch file, whose lines are requests already
  // A learner needs more rows than a trial has.
  const settings = batchSettings((isLearning) => (trial.hidden = isLearning || openAiEndpoint !== null));
  const starters = h(
    "div.starters",
    trial,
    busyButton("button.primary.large", "Start batch", () => startBatch(false)),
  );
  const form = h(
    "div.stack",
    card("1. File", null, h("div.stack.padded", draft.picker.element, settings.reading)),
    settings.cards,
  );
  let isNewFile = false;
  let previewing = new AbortController();
  const previewSoon = afterTyping(refreshPreview);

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
    previewSoon.cancel();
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
    const [common, dataset] = [{ input_file_id: draft.requiredFile().id }, readSettings()];
    if (openAiEndpoint === null) return { ...common, dataset, dry_run: isTrial || undefined };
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
      await draft.run(request, isTrial);
    } catch (error) {
      draft.fail(error, inFormTerms(view, error.message));
      if (error.param) markInvalid(view, error)?.focus();
    }
  }

  form.addEventListener("input", ({ target }) => target.type !== "file" && previewSoon());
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
    result.element,
  );
  draft.attach(view);
  return { view, visit: draft.visit, hasMade: draft.hasMade, fillFrom };
}

function endpointOf(preview) {
  const { url, body } = preview.rows.find((row) => row.fields).fields;
  return url ?? (body?.messages ? "/v1/chat/completions" : "/v1/completions");
}
