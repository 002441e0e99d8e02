import { get } from "../../lib/api.js";
import { h, patch } from "../../lib/dom.js";
import { counted, duration, excerpt } from "../../lib/format.js";
import { poll } from "../../lib/poll.js";
import { badge, card } from "../../parts/blocks.js";
import { promptOf, workTokens } from "../../parts/job-details.js";
import { emptyState, errorSlot, loading } from "../../parts/notices.js";

const RECENT_JOBS = 8;

export function jobsCard(signal) {
  const errors = errorSlot();
  const list = h("div", loading());

  async function refresh() {
    const jobs = (await get("v1/jobs", { query: { limit: RECENT_JOBS }, signal })).data;
    patch(list, jobs.length ? h("ul.list", jobs.map(jobItem)) : noJobs());
  }

  poll(refresh, { everyMs: 2000, signal, report: errors.showOfPoll });
  return card("Recent jobs", lookUpForm(), errors.element, list);
}

function lookUpForm() {
  const label = "Open a job or batch by id";
  const input = h("input", { "aria-label": label, placeholder: label, required: true, pattern: "\\s*[\\w\\-]+\\s*" });
  const open = (event) => {
    event.preventDefault();
    const id = input.value.trim();
    location.hash = `#/${id.startsWith("batch_") ? "batches" : "jobs"}/${id}`;
  };
  return h("form.look-up", { onsubmit: open }, input, h("button.small", "Open"));
}

function noJobs() {
  return emptyState(
    "No jobs outside batches yet",
    h("a", { href: "#/playground" }, "Try a prompt in the playground"),
    ".",
  );
}

function jobItem(job) {
  const cost =
    job.usage && job.timings && `${counted(workTokens(job), "token")} · ${duration(job.timings.total_s)}`;
  return h(
    "li.job-item.linked",
    h("a.mono", { href: `#/jobs/${job.id}` }, job.id),
    h("span.one-line", { dir: "auto" }, excerpt(promptOf(job.request))),
    h("span.muted.amount", cost),
    badge(job.status),
  );
}
