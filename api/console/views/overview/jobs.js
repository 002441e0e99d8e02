import { get } from "../../lib/api.js";
import { h, patch } from "../../lib/dom.js";
import { counted, duration, excerpt } from "../../lib/format.js";
import { poll } from "../../lib/poll.js";
import { badge, card } from "../../parts/blocks.js";
import { promptOf, workTokens } from "../../parts/job-details.js";
import { emptyState, errorSlot, loading } from "../../parts/notices.js";

const RECENT_JOBS = 8;
const RUN_ID = /^[0-9a-f]{4,16}$/i; // or its beginning

export function jobsCard(signal) {
  const [errors, lookUpErrors] = [errorSlot(), errorSlot()];
  const list = h("div", loading());

  async function refresh() {
    const jobs = (await get("v1/jobs", { query: { limit: RECENT_JOBS }, signal })).data;
    patch(list, jobs.length ? h("ul.list", jobs.map(jobItem)) : noJobs());
  }

  poll(refresh, { everyMs: 2000, signal, report: errors.showOfPoll });
  return card("Recent jobs", lookUpForm(lookUpErrors), lookUpErrors.element, errors.element, list);
}

function lookUpForm(errors) {
  const label = "Open a job, batch or run by id";
  const input = h("input", { "aria-label": label, placeholder: label, required: true, pattern: "\\s*[\\w\\-]+\\s*" });
  const open = (event) => {
    event.preventDefault();
    errors.show(null);
    addressOf(input.value.trim()).then((address) => (location.hash = address), errors.show);
  };
  return h("form.look-up", { onsubmit: open, oninput: () => errors.show(null) }, input, h("button.small", "Open"));
}

async function addressOf(id) {
  if (!RUN_ID.test(id)) return `#/${id.startsWith("batch_") ? "batches" : "jobs"}/${id}`;
  for (let page = { has_more: true }; page.has_more;) {
    page = await get("v1/batches", { query: { limit: 100, after: page.last_id } });
    const batch = page.data.find(({ run }) => run?.startsWith(id.toLowerCase()));
    if (batch) return `#/batches/${batch.id}`;
  }
  throw new Error(`There is no run with the id ${id} in this service's data folder.`);
}

function noJobs() {
  return emptyState(
    "No jobs outside batches yet",
    h("a", { href: "#/playground" }, "Try a prompt in the playground"),
    ".",
  );
}

function jobItem(job) {
  const cost = job.usage && job.timings && `${counted(workTokens(job), "token")} · ${duration(job.timings.total_s)}`;
  return h(
    "li.job-item.linked",
    h("a.mono", { href: `#/jobs/${job.id}` }, job.id),
    h("span.one-line", { dir: "auto" }, excerpt(promptOf(job.request))),
    h("span.muted.amount", cost),
    badge(job.status),
  );
}
