// A learner's figures, as a review and a batch both show them.

import { h, svg } from "../lib/dom.js";
import { count, counted, percent } from "../lib/format.js";
import { figure } from "./blocks.js";

export function shareOf({ accuracy, margin }) {
  return `${percent(accuracy)} ± ${percent(margin)}`;
}

export function measureFigure(title, { accuracy, margin, rows }) {
  return figure(title, percent(accuracy), `± ${percent(margin)} on ${counted(rows, "row")}`);
}

/** What a part of the answers would have given, inside a band of its margin. */
export function growthChart(title, growth) {
  if (growth.length < 2) return null;
  const most = growth.at(-1).answers;
  const height = (share) => 100 - 100 * Math.min(1, Math.max(0, share));
  const edge = (side) => growth.map((own) => [(100 * own.answers) / most, height(own.accuracy + side * own.margin)]);
  const described = growth.map((own) => `${shareOf(own)} from ${counted(own.answers, "answer")}`).join("; ");
  return h(
    "div.speed-chart.growth",
    { role: "img", "aria-label": `${title}: ${described}`, title: described },
    h(
      "div.axis.upright",
      [1, 0.5, 0].map((level) => h("span", percent(level))),
    ),
    svg(
      "svg",
      { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
      svg("path.grid", { d: "M0 0H100M0 50H100M0 100H100" }),
      svg("polygon.area", { points: [...edge(1), ...edge(-1).reverse()].join(" ") }),
      svg("polyline.line", { points: edge(0).join(" ") }),
    ),
    h("div.axis", h("span", "0"), h("span", `${count(most)} answers`)),
  );
}
