// One row of a batch, on a page of its own.

import { get } from "../../lib/api.js";
import { h, patch } from "../../lib/dom.js";
import { count } from "../../lib/format.js";
import { poll } from "../../lib/poll.js";
import { nameOf, withSettings } from "../../parts/batch-facts.js";
import { emptyState, errorSlot, loading, notFound } from "../../parts/notices.js";
import { endedRow, ROW_REFRESH_MS, rowDetails } from "./row.js";

export function rowView(signal, batchId, number) {
  const [path, errors, body] = [`v1/batches/${batchId}`, errorSlot(), h("div.stack", loading())];

  async function refresh() {
    const batch = await withSettings(await get(path, { signal }));
    const row = await endedRow(path, number - 1, signal);
    const origin = h("p.muted", "A row of ", h("a", { href: `#/batches/${batchId}`, dir: "auto" }, nameOf(batch)));
    patch(
      body,
      h("header.page-head", h("div", h("h1", `Row ${count(Number(number))}`), origin)),
      h("div.card.stack.padded", row ? rowDetails(row, batch) : emptyState("No such row has ended")),
    );
  }

  const report = (error) => (error?.status === 404 ? patch(body, notFound(error)) : errors.showOfPoll(error));
  poll(refresh, { everyMs: ROW_REFRESH_MS, signal, report });
  return h("div.stack", errors.element, body);
}
