// A batch: its progress and what can be done to it, above its problems, histograms and rows.

import { get, post } from "../../lib/api.js";
import { fill, h, onPress, patch } from "../../lib/dom.js";
import { poll } from "../../lib/poll.js";
import { nameOf, wasRefused } from "../../parts/batch-facts.js";
import { confirmDialog } from "../../parts/dialogs.js";
import { errorSlot, loading, notFound } from "../../parts/notices.js";
import { openDownloads } from "./downloads.js";
import { batchHead } from "./head.js";
import { rowsCard } from "./rows.js";
import { refusalCard, summaryCards } from "./summary.js";

export function batchView(signal, id) {
  const path = `v1/batches/${id}`;
  const [errors, actionErrors] = [errorSlot(), errorSlot()];
  const [head, body] = [h("div.stack", loading()), h("div.stack")];
  let batch, name, rows, summary;

  async function refresh() {
    batch = await get(path, { signal });
    name = await nameOf(batch);
    patch(head, batchHead(batch, name));
    body.hidden = false;
    if (wasRefused(batch)) return patch(body, refusalCard(batch.errors?.data ?? []));
    if (!rows && batch.status !== "validating") {
      rows = rowsCard(path, () => batch, signal);
      summary = summaryCards(path, () => batch, signal, rows.filterBy);
      fill(body, summary, rows.element);
    }
  }

  function report(error) {
    if (error?.status !== 404) return errors.showOfPoll(error);
    patch(head, notFound(error));
    body.hidden = true;
  }

  const actions = {
    download: () => openDownloads(path, batch, name),
    retry: () => post(`${path}/retry`),
    async cancel() {
      const explanation = "Finished rows are kept, and Retry runs the rest later.";
      if (await confirmDialog("Cancel this batch?", explanation, "Cancel batch")) await post(`${path}/cancel`);
    },
  };

  const refreshNow = poll(refresh, { everyMs: 1000, signal, report });
  onPress(head, "action", async (action) => {
    actionErrors.show(null);
    try {
      await actions[action]();
    } catch (error) {
      actionErrors.show(error);
    }
    refreshNow();
  });
  return h("div.stack", errors.element, actionErrors.element, head, body);
}
