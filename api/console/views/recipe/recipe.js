// From a ready recipe to a running one, checked as it is typed.

import { ApiError, get, isAbort, post, send } from "../../lib/api.js";
import { fill, h, onPress, patch, whileBusy } from "../../lib/dom.js";
import { counted } from "../../lib/format.js";
import { card } from "../../parts/blocks.js";
import { emptyState, errorSlot, notice, withCode } from "../../parts/notices.js";
import { keptDraft, nameField, trialName } from "../draft.js";
import { recipeEditor } from "./editor.js";
import { funnelCards } from "./funnel.js";
import { inlineBatch } from "./inline-batch.js";

const TYPING_PAUSE_MS = 400;
const KEPT_TEXTS = 10;
const ENCODER_LINES = /^ *meaning: true\n|^( *)learn:\n(\1 .*\n)+/m;
const MODEL_LINE = /^( *model: )(\S+)$/gm;

let built;
const theDraft = () => (built ??= newDraft());

export function recipeView() {
  return theDraft().visit();
}

/** Replaces the draft with a batch's recipe and file, and shows it. */
export async function recipeDraftFrom(batch, name) {
  const { text } = await get(`v1/batches/${batch.id}/recipe`);
  if (await theDraft().fillFrom(batch, text, name)) location.hash = "#/recipe";
}

function newDraft() {
  const readyErrors = errorSlot();
  const editor = recipeEditor(() => {
    clearTimeout(typingTimer);
    typingTimer = setTimeout(check, TYPING_PAUSE_MS);
  });
  const trial = inlineBatch("Trial", funnelCards);
  const draft = keptDraft("recipe", { onFile: check, result: trial });
  const [ready, swapped] = [h("div.ready-recipes"), h("div.slot")];
  const status = h("div.stack", { id: "recipe-status", role: "status" });
  const aboutInput = h("div.stack.slot");
  let checking = new AbortController();
  let typingTimer;

  /** Resolves to the recipe if it is ready to run. */
  async function check() {
    clearTimeout(typingTimer);
    checking.abort();
    const { signal } = (checking = new AbortController());
    const [text, file] = [editor.read(), draft.file()];
    try {
      const found = text.trim() ? await post("v1/recipes/check", { text, input_file_id: file?.id }, { signal }) : {};
      const lacksInput = found.needs_input && !file;
      editor.mark(found.error?.line);
      patch(status, statusOf(found, lacksInput));
      patch(aboutInput, inputFacts(found), file && found.needs_input === false && unneededInput());
      return lacksInput ? null : found.recipe;
    } catch (error) {
      if (error.code === "file_not_found") draft.fail(error);
      else if (!isAbort(error)) patch(status, notice("bad", error.message));
    }
  }

  function write(text) {
    editor.write(text);
    fill(swapped);
    check();
  }

  /** A request cannot make the service load a model, so its default takes the place of those that it lacks. */
  async function useReady({ name, text }) {
    const models = (await get("v1/models")).data;
    const served = models.map((model) => model.id);
    const lacksEncoder = ENCODER_LINES.test(text) && !models.some((model) => model.encoder);
    const lacking = new Set();
    const runnable = text.replace(MODEL_LINE, (line, key, model) => {
      if (served.includes(model)) return line;
      lacking.add(model);
      return key + JSON.stringify(served[0]);
    });
    if (!(await draft.mayReplace([editor.area]))) return;
    write(lacksEncoder ? runnable.replace(ENCODER_LINES, "") : runnable);
    draft.markAsKept(editor.area);
    draft.suggestName(name);
    const message = `It was written for ${[...lacking].join(" and ")}, which this service lacks, so it now names ${served[0]}.`;
    const instead = text.includes("learn:") ? "asks the model about every row" : "keeps paraphrases";
    fill(
      swapped,
      lacking.size > 0 && notice("warn", `${message} A service can be started with several models.`),
      lacksEncoder && notice("warn", `This service has no encoder, so the recipe now ${instead}.`),
    );
  }

  async function start(isTrial) {
    draft.errors.show(null);
    try {
      const [text, recipe, notes] = [editor.read(), await check(), draft.notes()];
      if (!recipe) throw new ApiError({ message: "Nothing was started." });
      const name = draft.typedName() || draft.file()?.filename || "Recipe";
      const request = {
        input_file_id: draft.file()?.id,
        metadata: { name: isTrial ? trialName(name) : name },
        recipe: { ...recipe, dry_run: isTrial || undefined },
      };
      const earlierTrial = notes.result;
      const batch = await draft.start(request, { isResult: isTrial, isTemporary: isTrial });
      // Its answers stay in the cache, where the next trial and the whole run find them.
      if (earlierTrial) send("DELETE", `v1/batches/${earlierTrial.batchId}`).catch(console.warn);
      // The service keeps no comments.
      notes.startedTexts = [[batch.id, text], ...(notes.startedTexts ?? [])].slice(0, KEPT_TEXTS);
      if (isTrial) return;
      notes.result = null;
      trial.clear();
      location.hash = `#/batches/${batch.id}`;
    } catch (error) {
      draft.fail(error);
    }
  }

  async function fillFrom(batch, stored, name) {
    const text = new Map(draft.notes().startedTexts).get(batch.id) ?? stored.replace(/^dry_run: true\n/m, "");
    const isTheDraft = text === editor.read() && batch.id === draft.notes().result?.batchId;
    return isTheDraft || draft.replace(batch.input_file_id, name, () => write(text));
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
      card("2. Input", null, h("div.stack.padded", draft.picker.element, aboutInput, nameField())),
    ),
    h(
      "div.new-batch",
      card("3. Steps", null, editor.element, h("footer.stack.recipe-bar", status, draft.errors.element, starters)),
      h("div.stack.recipe-trial", trial.element, h("div.card", noTrial())),
    ),
  );
  onPress(aboutInput, "no-input", () => draft.picker.use(null));
  onPress(status, "fault", editor.goToFault);
  draft.attach(view);
  get("v1/recipes").then(showReady, readyErrors.show);
  check();
  return { visit: draft.visit, fillFrom };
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
