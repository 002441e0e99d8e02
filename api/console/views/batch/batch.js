// A batch: its progress and what can be done to it, above its problems, settings, labels, rows and histograms.

import { get } from "../../lib/api.js";
import { fill, h, onPress, patch } from "../../lib/dom.js";
import { poll } from "../../lib/poll.js";
import { datasetOf, forgetSettings, isLabelled, wasRefused, withSettings } from "../../parts/batch-facts.js";
import { errorSlot, loading, notFound } from "../../parts/notices.js";
import { recipeBody } from "../recipe/body.js";
import { ACTIONS } from "./actions.js";
import { batchHead } from "./head.js";
import { labelsCard } from "./labels.js";
import { rowsCard } from "./rows.js";
import { fileNotices, refusal, settingsCard } from "./settings.js";
import { summaryCards } from "./summary.js";

export function batchView(signal, id) {
  const path = `v1/batches/${id}`;
  const [errors, actionErrors] = [errorSlot(), errorSlot()];
  const [head, notices, settings] = [h("div.stack", loading()), h("div.stack.slot"), h("div.slot")];
  const cards = h("div.stack", settings);
  const body = h("div.stack", notices, cards);
  const currentBatch = () => batch;
  let batch, shownSettings;
  let hasCards = false;
  let statusAtError = null;

  async function refresh() {
    if (batch && isLabelled(batch)) forgetSettings(id); // its calibration can be changed from elsewhere
    batch = await withSettings(await get(path, { signal }));
    if (batch.status !== statusAtError) actionErrors.show(null);
    patch(head, batchHead(batch));
    body.hidden = false;
    if (batch.settings !== shownSettings) {
      shownSettings = batch.settings;
      patch(notices, wasRefused(batch) ? refusal(batch) : fileNotices(batch.settings));
      patch(settings, !batch.recipe && settingsCard(batch.settings));
    }
    if (hasCards || wasRefused(batch) || batch.status === "validating") return;
    hasCards = true;
    fill(cards, resultCards());
  }

  function resultCards() {
    if (batch.recipe) return recipeBody(path, currentBatch, signal);
    const rows = rowsCard(path, currentBatch, signal);
    const { problems, spread } = summaryCards(path, currentBatch, signal, rows.filterBy);
    const hasLabels = isLabelled(batch) || Boolean(datasetOf(batch).choices);
    const labels = hasLabels && labelsCard(path, currentBatch, signal, rows.filterBy, () => refreshNow());
    return [problems, settings, labels, rows.element, spread];
  }

  function report(error) {
    if (error?.status !== 404) return errors.showOfPoll(error);
    patch(head, notFound(error));
    body.hidden = true;
  }

  async function act(action, { detail: clickCount }) {
    if (clickCount > 1) return; // the first half of a double click has done it
    actionErrors.show(null);
    try {
      await ACTIONS[action](path, batch);
    } catch (error) {
      statusAtError = batch.status;
      actionErrors.show(error);
    }
    refreshNow();
  }

  forgetSettings(id);
  const refreshNow = poll(refresh, { everyMs: 1000, signal, report });
  for (const part of [head, notices]) onPress(part, "action", act);
  return h("div.stack", errors.element, actionErrors.element, head, body);
}
