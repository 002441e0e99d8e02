// A recipe's steps, with how many rows each kept and rejected, beside the rows of the chosen one.

import { h, onPress, patch } from "../../lib/dom.js";
import { count, counted, percent, words } from "../../lib/format.js";
import { poll } from "../../lib/poll.js";
import { card } from "../../parts/blocks.js";
import { meter } from "../../parts/charts.js";
import { stepRowsCard, verbOf } from "./step-rows.js";

const UNTRIED = "not_tried";
const TRIED = "tried";
const OF_AN_ENCODER = /^(embed|classify|distinct)\b/;
const REMARKS = {
  cut_off: "cut off at the token limit",
  closed_early: "closed early to fit the token limit",
  chopped: "with a text that ran up to its schema's length",
  missing_value: "passed over for a missing value",
  truncated: "with a truncated prompt",
  long_text: "too long for the encoder, and read in windows",
  low_mass: "where the model would rather give none of the labels",
  no_confidence: "with a label and no confidence",
  empty_cell: "with an empty cell in the prompt",
  empty_answer: "with an empty answer",
};

export function funnelCards(path, currentBatch, signal) {
  const steps = h("ol.list.funnel");
  const rows = stepRowsCard(path, currentBatch, signal);
  let chosen = "kept:";

  function draw() {
    const { recipe } = currentBatch();
    const all = [...recipe.steps, outputOf(recipe)];
    const most = Math.max(...all.map((step) => step.rows_out + rejectedBy(step)));
    patch(
      steps,
      all.map((step) => stepLine({ ...step, trial: recipe.tests_by_step[step.name] }, most, chosen)),
    );
  }

  poll(draw, { everyMs: 250, signal, report() {} });
  onPress(steps, "rows", (choice) => {
    const [, kind, step] = /^(\w+):(.*)$/s.exec((chosen = choice));
    draw();
    rows.show({ step: step || undefined, rejected: kind === "rejected" });
    if (rows.element.getBoundingClientRect().top > innerHeight / 2) rows.element.scrollIntoView({ block: "nearest" });
  });
  return h("div.funnel-room", h("div.funnel-and-rows", card("Steps", null, steps), rows.element));
}

function rejectedBy({ rejected }) {
  return Object.entries(rejected).reduce((sum, [reason, rows]) => sum + (reason === UNTRIED ? 0 : rows), 0);
}

/** The accounts have no step for `output`, which rejects the rows that no other step did. */
function outputOf(recipe) {
  const own = recipe.rejected - recipe.steps.reduce((sum, step) => sum + rejectedBy(step), 0);
  return { name: "output", isEnd: true, rows_out: recipe.rows, rejected: own > 0 ? { rejected: own } : {} };
}

function stepLine(step, most, chosen) {
  const rejected = rejectedBy(step);
  const choice = (kind, name, rows, verb) => {
    const value = `${kind}:${name}`;
    const about = { "data-rows": value, "aria-pressed": String(value === chosen) };
    return h(
      "button",
      { type: "button", ...about, "aria-label": `${step.name}: ${count(rows)} ${verb}` },
      `${count(rows)} ${verb}`,
    );
  };
  return h(
    "li",
    h(
      "div.spread",
      h("strong", { dir: "auto" }, step.name),
      h(
        "div.switches",
        rejected > 0 && choice("rejected", step.name, rejected, "rejected"),
        step.isEnd
          ? choice("kept", "", step.rows_out, "written")
          : choice("kept", step.name, step.rows_out, verbOf(step.name).toLowerCase()),
      ),
    ),
    meter(`Rows of ${step.name}`, most, { good: step.rows_out, warn: rejected }),
    !step.isEnd && h("small", details(step).join(" · ")),
    !step.isEnd && h("small.warn.slot", warnings(step).join(" · ")),
    step.trial && testList(step.trial),
  );
}

function testList({ accuracy, threshold, scores }) {
  const shown = (given) => (typeof given === "number" ? given.toFixed(2) : given);
  const line = ({ known, given }) => h("li", h("bdi", known), " got ", h("bdi", shown(given)));
  return h(
    "details.tests",
    h("summary", `${percent(accuracy)} right on ${counted(scores.length, "test")}`),
    threshold !== null && h("small", `The model's ${shown(threshold)} now counts as 0.5.`),
    h("ol", scores.map(line)),
  );
}

const isShare = (remark) => remark.startsWith("in ");

function details(step) {
  return [
    `${count(step.rows_in)} in`,
    step.generated > 0 &&
      (OF_AN_ENCODER.test(step.name)
        ? `${counted(step.generated, "text")} read`
        : `${counted(step.generated, "answer")} generated`),
    step.reused > 0 && `${count(step.reused)} from the cache`,
    ...Object.entries(step.remarks).map(([remark, rows]) => isShare(remark) && `${count(rows)} ${remark}`),
    ...Object.entries(step.rejected).map(([reason, rows]) => `${count(rows)} ${words(reason).toLowerCase()}`),
  ].filter(Boolean);
}

function warnings({ failed, remarks }) {
  return [
    ...Object.entries(failed).map(([reason, rows]) => `${count(rows)} kept empty: ${words(reason).toLowerCase()}`),
    ...Object.entries(remarks)
      .filter(([remark]) => !isShare(remark) && remark !== TRIED)
      .map(([remark, rows]) => `${count(rows)} ${REMARKS[remark] ?? remark}`),
  ];
}
