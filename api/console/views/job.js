// One job, with its text streamed while it runs.

import { get, post } from "../lib/api.js";
import { h, oncePerFrame, onPress, patch } from "../lib/dom.js";
import { followJob } from "../lib/events.js";
import { waitFor, watchMonitor } from "../lib/monitor.js";
import { poll } from "../lib/poll.js";
import { badge } from "../parts/blocks.js";
import { jobDetails } from "../parts/job-details.js";
import { errorSlot, loading, notFound, notice } from "../parts/notices.js";

export function jobView(signal, id) {
  const errors = errorSlot();
  const body = h("div.stack", loading());
  let job = null;
  let streamed = [];
  const showSoon = oncePerFrame(show);

  function show() {
    const heading = h("div.title", h("h1.mono", job.id), badge(job.status));
    const batchLink =
      job.batch_id && h("p.muted", "A row of ", h("a.mono", { href: `#/batches/${job.batch_id}` }, job.batch_id));
    const cancel = !job.finished_at && h("button.danger", { "data-action": "cancel" }, "Cancel job");
    const wait = job.status === "queued" && waitFor(job.model);
    patch(
      body,
      h("header.page-head", h("div", heading, batchLink), cancel),
      h("div.slot", wait && notice("warn", wait)),
      h("div.card.padded", jobDetails(job, streamed)),
    );
  }

  async function refresh() {
    // A retry of its batch runs a failed or cancelled row again.
    if (job?.finished_at && (job.status === "completed" || !job.batch_id)) return;
    job = await get(`v1/jobs/${id}`, { signal });
    errors.show(null);
    show();
    if (job.finished_at) return;
    streamed = [];
    job = await followJob(id, signal, (choices) => {
      [job.status, streamed] = ["running", choices];
      showSoon();
    });
    show();
  }

  const report = (error) => (error?.status === 404 ? patch(body, notFound(error)) : errors.showOfPoll(error));
  poll(refresh, { everyMs: 2000, signal, report });
  watchMonitor(() => job?.status === "queued" && show(), signal);
  onPress(body, "action", () => post(`v1/jobs/${id}/cancel`).catch(errors.show));
  return h("div.stack", errors.element, body);
}
