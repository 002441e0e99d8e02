// The reviews that the service holds, beside the form that starts one.

import { ApiError, isAbort, post } from "../../lib/api.js";
import { busyButton, h } from "../../lib/dom.js";
import { counted, moment } from "../../lib/format.js";
import { card } from "../../parts/blocks.js";
import { field, inFormTerms, leaveOut, listField, markInvalid, readFields } from "../../parts/fields.js";
import { encoderField, knownFilesField, offerTexts, textsField } from "../../parts/learning-fields.js";
import { shareOf } from "../../parts/learning.js";
import { newestFirstCard } from "../../parts/newest-first.js";
import { emptyState } from "../../parts/notices.js";
import { keptDraft, nameField } from "../draft.js";
import { goldField, offerGold } from "../new-batch/answers.js";
import { readingFields } from "../new-batch/settings.js";
import { keptAnswers } from "./outbox.js";

const PAGE_REVIEWS = 20;
const OF_A_PROMPT = ["prompt_column", "ignore_row_settings", "force_row_settings"];

let built;

export function reviewsView(signal) {
  return h(
    "div.stack",
    h(
      "header.page-head",
      h("div", h("h1", "Review"), h("p.muted", "Answer a few hundred rows, and a learner labels all the others.")),
    ),
    h("div.reviews", (built ??= newReviewDraft()).visit(), reviewsCard(signal)),
  );
}

function newReviewDraft() {
  const draft = keptDraft("review", { onFile: findColumns });
  const reading = readingFields();
  leaveOut(reading, OF_A_PROMPT);
  const settings = h(
    "div.stack",
    textsField("Texts", "choose a column"),
    listField("labels", "Labels", "label"),
    field("text", "scale", "Or a scale", { placeholder: "such as 1-5" }),
    h(
      "details",
      h("summary", "Answers that you have, and the encoder"),
      h("div.stack", goldField("A column in which some rows have their answer."), knownFilesField(), encoderField()),
    ),
  );
  const start = busyButton("button.primary.large", "Start review", create);
  const parts = [draft.picker.element, reading, settings, nameField(), draft.errors.element, start];
  const view = card("New review", null, h("div.stack.padded", parts));
  let finding = new AbortController();

  async function findColumns() {
    finding.abort();
    const { signal } = (finding = new AbortController());
    try {
      const file = draft.file();
      const asked = file && post(`v1/files/${file.id}/preview`, { dataset: readFields(reading), rows: 1 }, { signal });
      const found = await asked;
      for (const offerColumns of [offerTexts, offerGold]) offerColumns(settings, found?.columns ?? []);
      if (found?.error && !found.columns.length) throw new ApiError({ message: found.error });
    } catch (error) {
      if (!isAbort(error)) draft.fail(error, inFormTerms(view, error.message));
    }
  }

  async function create() {
    draft.errors.show(null);
    try {
      const [file, dataset] = [draft.requiredFile(), { ...readFields(reading), ...readFields(settings) }];
      if (!dataset.learn) throw new ApiError({ message: "Choose the column of `learn`.", param: "learn" });
      const review = await draft.start(
        { input_file_id: file.id, name: draft.typedName() || undefined, dataset },
        "v1/reviews",
      );
      markInvalid(view, null);
      location.hash = `#/reviews/${review.id}`;
    } catch (error) {
      draft.fail(error, inFormTerms(view, error.message));
      markInvalid(view, error)?.focus();
    }
  }

  reading.addEventListener("change", findColumns);
  draft.attach(view);
  return draft;
}

function reviewsCard(signal) {
  const none = () => emptyState("No reviews yet", "A review keeps its answers until you delete it.");
  return newestFirstCard("Reviews", "v1/reviews", signal, { limit: PAGE_REVIEWS, item: reviewItem, none });
}

function reviewItem({ id, name, created_at: createdAt, rows, answers, figures }) {
  const unsent = keptAnswers(id).length;
  return h(
    "li.spread.linked",
    h(
      "div",
      h("a.name", { href: `#/reviews/${id}`, dir: "auto" }, name),
      h("p.muted", [moment(createdAt), rows !== null && counted(rows, "row")].filter(Boolean).join(" · ")),
      unsent > 0 && h("small.warn", `Open it to store ${counted(unsent, "answer")} that this browser has kept.`),
    ),
    h("span.amount", counted(answers, "answer"), figures?.accuracy && ` · ${shareOf(figures.accuracy)}`),
  );
}
