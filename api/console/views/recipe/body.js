// What the page of a batch that runs a recipe has under its head.

import { get } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { errorSlot } from "../../parts/notices.js";
import { stepLabelCards } from "../batch/learning.js";
import { comparisonCards } from "../compare/result.js";
import { funnelCards } from "./funnel.js";

export function recipeBody(path, currentBatch, signal) {
  const [errors, text] = [errorSlot(), h("pre.passage.recipe-text", { tabindex: 0 })];
  get(`${path}/recipe`, { signal }).then((reply) => fill(text, reply.text), errors.showOfPoll);
  const cards = currentBatch().recipe.is_comparison ? comparisonCards : funnelCards;
  return [
    !currentBatch().recipe.is_comparison && stepLabelCards(path, currentBatch, signal),
    cards(path, currentBatch, signal),
    h("div.card.padded", h("details", h("summary", "The recipe"), errors.element, text)),
  ];
}
