// What a review shows beside its row: its buttons, its learner's accuracy and its latest answers.

import { h } from "../../lib/dom.js";
import { count, counted, UNKNOWN } from "../../lib/format.js";
import { card, figure } from "../../parts/blocks.js";
import { growthChart, measureFigure } from "../../parts/learning.js";
import { withCode } from "../../parts/notices.js";

const ABOUT_RANDOM =
  "Every fifth row is drawn at random and shows no suggestion. Only those measure the accuracy, each by a fit that " +
  "has not seen it.";

export function reviewHead({ name, rows, dataset, labels, batch_id: batchId }) {
  const about = [
    rows !== null && counted(rows, "row"),
    counted(labels.length, "label"),
    dataset.encoder.split("/").at(-1),
  ];
  const button = (selector, action, label) => h(selector, { type: "button", "data-action": action }, label);
  return h(
    "header.page-head",
    h(
      "div",
      h("h1", { dir: "auto" }, name),
      h(
        "p.muted",
        about.filter(Boolean).join(" · "),
        batchId && [" · ", h("a", { href: `#/batches/${batchId}` }, "Its last batch")],
      ),
    ),
    h(
      "div.actions",
      button("button.primary", "label", "Label all rows"),
      button("button", "download", "Download answers"),
      button("button.danger", "remove", "Delete"),
    ),
  );
}

export function progressParts({ answers, skipped, figures, warnings, revision, figures_revision: figuresRevision }) {
  const accuracy = figures?.accuracy;
  return [
    h(
      "dl.figures.accuracy",
      figure("Answers", count(answers), skipped > 0 && `and ${count(skipped)} skipped`),
      accuracy ? measureFigure("Accuracy", accuracy) : figure("Accuracy", UNKNOWN, "not measured yet"),
    ),
    h("div.slot", accuracy && growthChart("Accuracy", figures.growth)),
    h(
      "small.slot",
      figures &&
        figuresRevision !== revision &&
        `From ${counted(figures.known_answers, "answer")}; it is being measured again.`,
    ),
    h("small", ABOUT_RANDOM),
    warnings.map((warning) => h("small.warn", withCode(warning))),
  ];
}

export function answerLists({ latest_rows: latest, doubted_rows: doubted }) {
  const list = (title, rows) => rows.length > 0 && card(title, null, h("ul.list", rows.map(answerItem)));
  return [list("Latest answers", latest), list("Answers that the learner doubts", doubted)];
}

function answerItem({ row_key, text, label, likelier }) {
  return h(
    "li.review-answer",
    h("span.one-line", { dir: "auto", title: text }, text),
    h(
      "span",
      label === null ? h("span.muted", "Skipped") : h("bdi.tag", label),
      likelier && h("small", " or ", h("bdi", likelier), "?"),
    ),
    h("button.link", { type: "button", "data-back": JSON.stringify({ row_key, label }) }, "Take back"),
  );
}
