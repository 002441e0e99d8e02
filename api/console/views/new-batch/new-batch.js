// From a file to a running batch, with a preview of the prompts on the way.

import { ApiError, isAbort, post } from "../../lib/api.js";
import { h, whileBusy } from "../../lib/dom.js";
import { card } from "../../parts/blocks.js";
import { labelOf, markInvalid } from "../../parts/fields.js";
import { errorSlot } from "../../parts/notices.js";
import { filePicker } from "./file-picker.js";
import { previewPane } from "./preview.js";
import { batchSettings } from "./settings.js";

const PREVIEW_ROWS = 3;
const TYPING_PAUSE_MS = 250;

export function newBatchView() {
  const errors = errorSlot();
  const picker = filePicker(useFile);
  const settings = batchSettings();
  const preview = previewPane(inFormTerms);
  const start = h(
    "button.primary.large",
    { type: "button", onclick: () => whileBusy(start, startBatch) },
    "Start batch",
  );
  const form = h(
    "div.stack",
    card("1. File", null, h("div.stack.padded", picker.element, settings.reading)),
    settings.cards,
  );
  let file = null;
  let isNewFile = false;
  let openAiEndpoint = null; // set for an OpenAI batch file, whose lines are requests already
  let previewing = new AbortController();
  let typingTimer;
  let idempotencyKey = newKey();

  /** The service names fields as a request has them. Here each has a label. */
  function inFormTerms(message) {
    return message.replace(/`dataset\.(\w+)`/g, (field, name) => {
      const control = form.querySelector(`[name=${name}]`);
      return control ? `“${labelOf(control)}”` : field;
    });
  }

  function useFile(uploaded) {
    [file, isNewFile, openAiEndpoint] = [uploaded, true, null];
    settings.showColumns([]);
    settings.showForOpenAi(false);
    errors.show(null);
    idempotencyKey = newKey();
    refreshPreview();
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
        openAiEndpoint = plain.format === "openai" ? endpointOf(plain) : null;
        settings.showForOpenAi(openAiEndpoint !== null);
        settings.showColumns(plain.columns);
        isNewFile = false;
      }
      const dataset = settings.read();
      const found = await ask(dataset);
      settings.showColumns(found.columns);
      markInvalid(form, null);
      preview.show(found);
    } catch (error) {
      if (isAbort(error)) return;
      markInvalid(form, error);
      preview.showError(error);
    }
  }

  function batchRequest() {
    if (!file) throw new ApiError({ message: "Choose a file first, and let its upload finish." });
    if (openAiEndpoint === null) return { input_file_id: file.id, dataset: settings.read() };
    const { model, seed, ...defaults } = settings.read();
    return { input_file_id: file.id, endpoint: openAiEndpoint, model, seed, defaults };
  }

  async function startBatch() {
    errors.show(null);
    try {
      clearTimeout(typingTimer);
      await refreshPreview();
      const request = batchRequest();
      if (preview.isBlocked())
        throw new ApiError({ message: "The batch was not started. The preview says what to fix." });
      const batch = await post("v1/batches", request, { headers: { "Idempotency-Key": idempotencyKey } });
      idempotencyKey = newKey();
      picker.keepFile();
      location.hash = `#/batches/${batch.id}`;
    } catch (error) {
      errors.show({ message: inFormTerms(error.message) });
      if (error.param) markInvalid(form, error)?.focus();
    }
  }

  form.addEventListener("input", (event) => {
    if (event.target.type === "file") return;
    errors.show(null);
    idempotencyKey = newKey();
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
    h("div.new-batch", form, h("div.stack.beside", preview.element, errors.element, start)),
  );
  picker.acceptDrops(view);
  return view;
}

function endpointOf(preview) {
  const { url, body } = preview.rows.find((row) => row.fields).fields;
  return url ?? (body?.messages ? "/v1/chat/completions" : "/v1/completions");
}

/** Pressing Start again after a lost reply then finds the same batch. `randomUUID` would need HTTPS. */
function newKey() {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}
