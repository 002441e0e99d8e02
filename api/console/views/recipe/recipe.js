// From a ready recipe to a running one, checked as it is typed.

import { ApiError, get, isAbort, post } from "../../lib/api.js";
import { afterTyping, busyButton, fill, h, onPress, patch } from "../../lib/dom.js";
import { counted } from "../../lib/format.js";
import { card } from "../../parts/blocks.js";
import { emptyState, errorSlot, notice, withCode } from "../../parts/notices.js";
import { keptDraft, nameField } from "../draft.js";
import { recipeEditor } from "./editor.js";
import { funnelCards } from "./funnel.js";
import { inlineBatch } from "./inline-batch.js";
import { newStepButton } from "./new-step.js";
import { otherFiles } from "./other-files.js";

const KEPT_TEXTS = 10;
const ENCODER_LINES = /^ *meaning: true\n|, by: decided_by|^( *)learn:\n(\1 .*\n)+/gm;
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
  const checkSoon = afterTyping(check);
  const [editor, others] = [recipeEditor(checkSoon), otherFiles(check)];
  const trial = inlineBatch("Trial", funnelCards);
  const draft = keptDraft("recipe", { onFile: useFile, result: trial });
  const [ready, swapped] = [h("div.ready-recipes"), h("div.slot")];
  const status = h("div.stack", { id: "recipe-status", role: "status" });
  const aboutInput = h("div.stack.slot");
  let checking = new AbortController();
  let columns = []; // of the input, as last found

  /** Resolves to the recipe if it is ready to run. */
  async function check() {
    checkSoon.cancel();
    checking.abort();
    const { signal } = (checking = new AbortController());
    const [text, file] = [editor.read(), draft.file()];
    try {
      const request = { text, input_file_id: file?.id, files: others.read() };
      const found = text.trim() ? await post("v1/recipes/check", request, { signal }) : {};
      // While the text cannot be read, nothing is known of its files.
      if (found.needs_input !== null) others.show(found.files ?? []);
      if (found.columns?.length) columns = found.columns;
      const lacksInput = found.needs_input && !file;
      editor.mark(found.error?.line);
      patch(status, statusOf(found, lacksInput));
      patch(aboutInput, inputFacts({ ...found, columns }), file && found.needs_input === false && unneededInput());
      return lacksInput ? null : found.recipe;
    } catch (error) {
      if (error.code === "file_not_found") draft.fail(error);
      else if (!isAbort(error)) patch(status, notice("bad", error.message));
    }
  }

  /** A first step needs the columns before there is a recipe to check. */
  async function useFile(file) {
    columns = [];
    check();
    const found = file && (await post(`v1/files/${file.id}/preview`, { rows: 1 }).catch(() => null)); // the check tells why
    if (!found || file !== draft.file() || columns.length) return;
    columns = found.columns;
    if (!editor.read().trim()) patch(aboutInput, inputFacts({ columns }));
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
    const lacksEncoder = text.search(ENCODER_LINES) >= 0 && !models.some((model) => model.encoder);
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
      const [typed, recipe, notes] = [{ text: editor.read(), files: others.read() }, await check(), draft.notes()];
      if (!recipe) throw new ApiError({ message: "Nothing was started." });
      const batch = await draft.run({ recipe: { ...recipe, dry_run: isTrial || undefined } }, isTrial);
      // The service keeps no comments, and has ids in place of the files' names.
      notes.started = [[batch.id, typed], ...(notes.started ?? [])].slice(0, KEPT_TEXTS);
    } catch (error) {
      draft.fail(error);
    }
  }

  async function fillFrom(batch, stored, name) {
    const { text, files = {} } = new Map(draft.notes().started).get(batch.id) ?? {
      text: stored.replace(/^dry_run: true\n/m, ""),
    };
    return (
      draft.hasMade(batch) ||
      draft.replace(batch.input_file_id, name, () => {
        others.write(files);
        write(text);
      })
    );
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

  const starters = h(
    "div.starters",
    busyButton("button", "Try a few rows", () => start(true)),
    busyButton("button.primary", "Start batch", () => start(false)),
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
      card("2. Input", null, h("div.stack.padded", draft.picker.element, aboutInput, others.element, nameField())),
    ),
    h(
      "div.new-batch",
      card(
        "3. Steps",
        newStepButton(editor, () => columns),
        editor.element,
        h("footer.stack.recipe-bar", status, draft.errors.element, starters),
      ),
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

function statusOf({ recipe, error, files = [] }, lacksInput) {
  const lacking = files.filter(({ filename }) => filename === null).map(({ name }) => name);
  if (lacking.length)
    return h(
      "p.warn",
      `The recipe reads ${lacking.join(" and ")}. Choose ${lacking.length > 1 ? "them" : "it"} under Input.`,
    );
  if (error) {
    const goTo = error.line && h("button.small", { type: "button", "data-fault": true }, `Go to line ${error.line}`);
    return h("div.recipe-fault", notice("bad", error.message), goTo);
  }
  if (!recipe) return h("p.muted", "Choose a ready recipe, add a step, or type.");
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
