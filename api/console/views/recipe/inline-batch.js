// A small batch that is followed on the page that started it.

import { get } from "../../lib/api.js";
import { fill, h, patch } from "../../lib/dom.js";
import { counted, duration } from "../../lib/format.js";
import { poll } from "../../lib/poll.js";
import { hasEnded, isTrial, statusBadge, wasRefused, withSettings } from "../../parts/batch-facts.js";
import { errorSlot, notice } from "../../parts/notices.js";
import { fileNotices } from "../batch/settings.js";

/** `cards` takes a batch's path, a function that gives the batch, and a signal. `reword` adapts a message. */
export function inlineBatch(title, cards, reword = (message) => message) {
  const element = h("div.stack.slot.inline-batch");
  const age = h("div.slot.age", { role: "status" });
  let following = new AbortController();

  function follow(batchId) {
    clear();
    const { signal } = (following = new AbortController());
    const [path, ended, errors] = [`v1/batches/${batchId}`, new AbortController(), errorSlot()];
    const [head, body] = [h("div.stack"), h("div.slot")];
    let batch;

    async function refresh() {
      batch = await withSettings(await get(path, { signal }));
      const faults = (batch.errors?.data ?? []).slice(0, 3);
      patch(
        head,
        h(
          "div.spread",
          h("div.title", h("h2", title), statusBadge(batch)),
          h("a", { href: `#/batches/${batch.id}` }, "Open as a batch"),
        ),
        batch.stall && notice("warn", batch.stall.message),
        fileNotices(batch.settings),
        faults.map(({ line, message }) =>
          notice("bad", reword(line ? `Line ${line} of the file: ${message}` : message)),
        ),
      );
      const hasBegun = batch.status !== "validating" && !wasRefused(batch);
      if (hasBegun && !body.firstChild)
        fill(
          body,
          cards(path, () => batch, signal),
        );
      if (batch.status === "completed" && isTrial(batch))
        head.append(forecastNotice(await get(`${path}/manifest`, { signal })));
      if (hasEnded(batch)) ended.abort();
    }

    const report = (error) => (error?.status === 404 ? clear() : errors.showOfPoll(error));
    poll(refresh, { everyMs: 400, signal: AbortSignal.any([signal, ended.signal]), report });
    fill(element, age, head, errors.element, body);
  }

  function clear() {
    following.abort();
    fill(element);
  }

  function markAsOld(isOld) {
    element.classList.toggle("old", isOld);
    patch(age, isOld && notice("warn", `This ${title.toLowerCase()} is old: the draft has changed since.`));
  }

  return { element, follow, clear, markAsOld };
}

function forecastNotice({ forecast }) {
  if (!forecast)
    return notice("warn", "There is no forecast: one step kept no row of the trial, which says little of the whole.");
  const { rows, cells, seconds } = forecast;
  const time = seconds ? `, in up to ${duration(seconds)}` : "";
  return notice(
    "info",
    `Forecast for the whole: about ${counted(rows, "row")} from ${counted(cells, "answer")}${time}.`,
  );
}
