// From a ready recipe to a running one, checked as it is typed. There is one draft, which outlasts a visit.

import { ApiError, get, isAbort, post, send } from "../../lib/api.js";
import { fill, h, onPress, patch, whileBusy } from "../../lib/dom.js";
import { counted } from "../../lib/format.js";
import { card } from "../../parts/blocks.js";
import { confirmDialog } from "../../parts/dialogs.js";
import { field, readFields, writeFields } from "../../parts/fields.js";
import { emptyState, errorSlot, notice, withCode } from "../../parts/notices.js";
import { filePicker } from "../new-batch/file-picker.js";
import { MAX_NAME_CHARS, newKey, storedFile } from "../new-batch/new-batch.js";
import { recipeEditor } from "./editor.js";
import { funnelCards } from "./funnel.js";
import { inlineBatch } from "./inline-batch.js";

const TYPING_PAUSE_MS = 400;
const MODEL_LINE = /^( *model: )(\S+)$/gm;

let draft;
const theDraft = () => (draft ??= newDraft());

export function recipeView() {
  return theDraft().view;
}

/** Replaces the draft with a batch's recipe and file, and shows it. */
export async function recipeDraftFrom(batch, name) {
  const [{ text }, file] = await Promise.all([get(`v1/batches/${batch.id}/recipe`), storedFile(batch.input_file_id)]);
  if (await theDraft().fillFrom(batch.id, text, file, name)) location.hash = "#/recipe";
}

function newDraft() {
  const [errors, readyErrors] = [errorSlot(), errorSlot()];
  const editor = recipeEditor(() => {
    noteChange();
    typingTimer = setTimeout(check, TYPING_PAUSE_MS);
  });
  const picker = filePicker(useFile);
  const trial = inlineBatch("Trial", funnelCards);
  const [ready, swapped] = [h("div.ready-recipes"), h("div.slot")];
  const status = h("div.stack", { id: "recipe-status", role: "status" });
  const aboutInput = h("div.stack.slot");
  const naming = field("text", "name", "Name", { placeholder: "the file's", maxlength: MAX_NAME_CHARS });
  const startedTexts = new Map(); // by batch, as typed; the service keeps no comments
  let [file, trialId, savedText] = [null, null, ""];
  let checking = new AbortController();
  let typingTimer;
  let idempotencyKey = newKey();

  function noteChange() {
    errors.show(null);
    idempotencyKey = newKey();
    clearTimeout(typingTimer);
  }

  function useFile(stored) {
    file = stored;
    noteChange();
    check();
  }

  /** Resolves to the recipe if it is ready to run. */
  async function check() {
    clearTimeout(typingTimer);
    checking.abort();
    const { signal } = (checking = new AbortController());
    const text = editor.read();
    try {
      const found = text.trim() ? await post("v1/recipes/check", { text, input_file_id: file?.id }, { signal }) : {};
      const lacksInput = found.needs_input && !file;
      editor.mark(found.error?.line);
      patch(status, statusOf(found, lacksInput));
      patch(aboutInput, inputFacts(found), file && found.needs_input === false && unneededInput());
      return lacksInput ? null : found.recipe;
    } catch (error) {
      if (!isAbort(error)) patch(status, notice("bad", error.message));
    }
  }

  /** Resolves to whether it did. */
  async function replaceText(text) {
    const isUnsaved = editor.read().trim() && ![savedText, text].includes(editor.read());
    const explanation = "The recipe in the editor has changes that no batch has kept.";
    if (isUnsaved && !(await confirmDialog("Replace your recipe?", explanation, "Replace it"))) return false;
    editor.write((savedText = text));
    fill(swapped);
    dropTrial();
    noteChange();
    check();
    return true;
  }

  /** A request cannot make the service load a model, so its default takes the place of those that it lacks. */
  async function useReady({ name, text }) {
    const served = (await get("v1/models")).data.map((model) => model.id);
    const lacking = new Set();
    const runnable = text.replace(MODEL_LINE, (line, key, model) => {
      if (served.includes(model)) return line;
      lacking.add(model);
      return key + JSON.stringify(served[0]);
    });
    if (!(await replaceText(runnable))) return;
    writeFields(naming, { name });
    const message = `It was written for ${[...lacking].join(" and ")}, which this service lacks, so it now names ${served[0]}.`;
    fill(
      swapped,
      lacking.size > 0 && notice("warn", `${message} A service can be started with several models.`),
    );
  }

  /** Its answers stay in the cache, where the next trial and the whole run find them. */
  function dropTrial() {
    trial.clear();
    if (trialId) send("DELETE", `v1/batches/${trialId}`).catch(console.warn);
    trialId = null;
  }

  async function start(isTrial) {
    errors.show(null);
    try {
      const [text, recipe] = [editor.read(), await check()];
      if (!recipe) throw new ApiError({ message: "Nothing was started." });
      const given = readFields(naming).name?.trim() || file?.filename || "Recipe";
      const name = isTrial ? `Trial of ${given}`.slice(0, MAX_NAME_CHARS) : given;
      const request = {
        input_file_id: file?.id,
        metadata: { name },
        recipe: { ...recipe, dry_run: isTrial || undefined },
      };
      const batch = await post("v1/batches", request, {
        headers: { "Idempotency-Key": `${idempotencyKey}-${isTrial}` },
      });
      idempotencyKey = newKey();
      dropTrial();
      startedTexts.set(batch.id, text);
      if (isTrial) {
        trialId = batch.id;
        return trial.follow(batch);
      }
      savedText = text;
      picker.keepFile();
      location.hash = `#/batches/${batch.id}`;
    } catch (error) {
      errors.show(error);
    }
  }

  async function fillFrom(batchId, text, stored, name) {
    if (!(await replaceText(startedTexts.get(batchId) ?? text.replace(/^dry_run: true\n/m, "")))) return false;
    if (stored?.id !== file?.id) picker.use(stored);
    writeFields(naming, { name });
    return true;
  }

  function showReady({ data }) {
    const choose = (recipe) => useReady(recipe).then(() => readyErrors.show(null), readyErrors.show);
    const button = (recipe) =>
      h(
        "button",
        { type: "button", onclick: () => choose(recipe) },
        recipe.name,
        h("small", withCode(recipe.description)),
      );
    fill(ready, data.map(button));
  }

  const starter = (selector, label, isTrial) =>
    h(selector, { type: "button", onclick: (event) => whileBusy(event.currentTarget, () => start(isTrial)) }, label);
  const starters = h(
    "div.starters",
    starter("button", "Try a few rows", true),
    starter("button.primary", "Start batch"),
  );
  const view = h(
    "div.stack",
    h(
      "header.page-head",
      h("div", h("h1", "Recipe"), h("p.muted", "A dataset in several steps. Only what you change is generated again.")),
    ),
    h(
      "div.new-batch",
      card("1. Start from", null, h("div.stack.padded", readyErrors.element, ready, swapped)),
      card("2. Input", null, h("div.stack.padded", picker.element, aboutInput, naming)),
    ),
    h(
      "div.new-batch",
      card("3. Steps", null, editor.element, h("footer.stack.recipe-bar", status, errors.element, starters)),
      h("div.stack.recipe-trial", trial.element, h("div.card", noTrial())),
    ),
  );
  naming.addEventListener("input", () => (idempotencyKey = newKey()));
  onPress(aboutInput, "no-input", () => picker.use(null));
  onPress(status, "fault", editor.goToFault);
  picker.acceptDrops(view);
  get("v1/recipes").then(showReady, readyErrors.show);
  check();
  return { view, fillFrom };
}

function statusOf({ recipe, error }, lacksInput) {
  if (error) {
    const goTo = error.line && h("button.small", { type: "button", "data-fault": true }, `Go to line ${error.line}`);
    return h("div.recipe-fault", notice("bad", error.message), goTo);
  }
  if (!recipe) return h("p.muted", "Choose a ready recipe, or type one.");
  if (lacksInput) return h("p.warn", "The recipe needs an input. Choose a file or a folder.");
  return h("p.good", `${counted(recipe.steps.length, "step")}, ready to run.`);
}

function inputFacts({ columns = [], notices = [] }) {
  const tags = columns.map((name) => h("span.tag", { dir: "auto" }, name));
  return [
    columns.length > 0 && h("div.tags", { role: "group", "aria-label": "Columns" }, h("span.muted", "Columns"), tags),
    notices.map((text) => notice("info", text.replaceAll("`dataset.", "`input."))),
  ];
}

function unneededInput() {
  return h(
    "div.recipe-fault",
    notice("warn", "The recipe begins with `sample` and needs no input. With one, it samples for each input row."),
    h("button.small", { type: "button", "data-no-input": true }, "Use no input"),
  );
}

function noTrial() {
  return emptyState("No trial yet", "A trial gives a few rows to each step. The whole run reuses its answers.");
}
