// What a recipe's steps report of their labels: the accuracy, and a learner's figures and files.

import { get } from "../../lib/api.js";
import { h, onPress, patch } from "../../lib/dom.js";
import { count, counted, percent } from "../../lib/format.js";
import { poll } from "../../lib/poll.js";
import { download } from "../../lib/transfer.js";
import { hasEnded, versionOf } from "../../parts/batch-facts.js";
import { card, figure } from "../../parts/blocks.js";
import { growthChart, measureFigure, shareOf } from "../../parts/learning.js";
import { errorSlot } from "../../parts/notices.js";
import { stemOf } from "./downloads.js";
import { reportParts } from "./labels.js";

const DECIDERS = { known: "known", model: "by the model", learner: "by the learner" };
const ENDINGS = { review: "review.csv", learner: "learner.safetensors" };

/** A card for each step that labels. */
export function stepLabelCards(path, currentBatch, signal) {
  const [errors, saveErrors, cards] = [errorSlot(), errorSlot(), h("div.stack.slot")];
  const deciding = currentBatch().settings.request.recipe.steps.flatMap((step, index) => (step.decide ? [index] : []));
  let shownVersion;

  async function refresh() {
    const batch = currentBatch();
    const version = versionOf(batch) + JSON.stringify(batch.recipe.steps);
    if (version === shownVersion) return;
    const steps = deciding.map((index) => [batch.recipe.steps[index].name, batch.settings.request.recipe.steps[index]]);
    const reports = await Promise.all(steps.map(([name]) => reportOf(name)));
    shownVersion = version;
    const titleOf = (name) => (steps.length > 1 ? `Labels of ${name}` : "Labels");
    patch(
      cards,
      steps.map(([name, { decide }], index) => reports[index] && stepCard(titleOf(name), name, decide, reports[index])),
    );
  }

  /** Null until the step has one. */
  function reportOf(step) {
    return get(`${path}/labels`, { query: { step }, signal }).catch((error) => {
      if (error.code !== "batch_not_labelled" && error.param !== "step") throw error;
      return null;
    });
  }

  onPress(cards, "save", (choice) => {
    const [route, step] = JSON.parse(choice);
    const filename = [stemOf(currentBatch()), ...(deciding.length > 1 ? [step] : []), ENDINGS[route]].join(".");
    saveErrors.show(null);
    download(`${path}/${route}`, { step }, filename, signal, () => {}).catch(saveErrors.show);
  });
  if (deciding.length)
    poll(refresh, { everyMs: hasEnded(currentBatch()) ? 3000 : 1000, signal, report: errors.showOfPoll });
  return [errors.element, saveErrors.element, cards];
}

function stepCard(title, step, { scale }, report) {
  const { learning } = report;
  const save = (route, label) =>
    h("button.small", { type: "button", "data-save": JSON.stringify([route, step]) }, label);
  const files = learning && [
    learning.review_rows > 0 && save("review", `Review file, ${counted(learning.review_rows, "row")}`),
    learning.figures && !learning.is_from_file && save("learner", "Learner file"),
  ];
  const parts = [reportParts(report, false, Boolean(scale)), learning?.figures && learnerParts(learning)];
  return card(title, h("div.actions", files), h("div.stack.padded", parts));
}

function learnerParts({
  figures,
  decided_by: by,
  model,
  certificate,
  is_from_file: isFromFile,
  is_measured_here: isHere,
}) {
  const ofModel = model?.gold && { ...(model.gold.calibrated ?? model.gold.plain), rows: model.gold.known_rows };
  const deciders = Object.entries(DECIDERS).flatMap(([name, words]) =>
    by[name] ? [`${count(by[name])} ${words}`] : [],
  );
  const measured = figures.accuracy ? "Accuracy" : "Agreement with the model";
  const chart = growthChart(measured, figures.growth);
  const doubt = ({ place, known, likelier, confidence }) =>
    h("li", h("bdi", place), ": ", h("bdi", known), ", but ", h("bdi", likelier), ` is ${percent(confidence)} likely`);
  return [
    h(
      "dl.figures.accuracy",
      figure(
        isFromFile ? "The file's learner was taught by" : "Taught by",
        count(figures.known_answers + figures.model_answers),
        `answers: ${count(figures.known_answers)} known, ${count(figures.model_answers)} of the model`,
      ),
      figures.agreement && measureFigure("Agreement with the model", figures.agreement),
      ofModel && figure("The model's accuracy", shareOf(ofModel), `on ${counted(ofModel.rows, "row")}`),
      certificate &&
        figure(
          "Certified agreement",
          percent(certificate.agreement),
          `19 times in 20, by ${counted(certificate.sample_rows, "row")}`,
        ),
    ),
    h(
      "p.muted",
      `Rows: ${deciders.join(", ") || "none yet"}.`,
      !isHere && " The figures are of the table that the learner was made from.",
    ),
    h(
      "div.label-columns",
      chart && h("div", h("h3", `${measured}, by answers`), chart),
      figures.doubted.length > 0 &&
        h("div", h("h3", "Known answers that it doubts"), h("ul.confusions", figures.doubted.map(doubt))),
    ),
  ];
}
