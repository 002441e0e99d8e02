// Shows the view that the address names.

import { startMonitor } from "./lib/monitor.js";
import { h } from "./lib/dom.js";
import { emptyState } from "./parts/notices.js";
import { startShell } from "./parts/shell.js";
import { batchView } from "./views/batch/batch.js";
import { rowView } from "./views/batch/row-page.js";
import { compareView } from "./views/compare/compare.js";
import { jobView } from "./views/job.js";
import { newBatchView } from "./views/new-batch/new-batch.js";
import { overviewView } from "./views/overview/overview.js";
import { playgroundView } from "./views/playground/playground.js";
import { recipeView } from "./views/recipe/recipe.js";
import { reviewView } from "./views/review/review.js";
import { reviewsView } from "./views/review/reviews.js";

// A view takes a signal, which is aborted when the user leaves it, and the ids in the address.
const ROUTES = [
  [/^#?\/?$/, "Overview", overviewView],
  [/^#\/new$/, "New batch", newBatchView],
  [/^#\/recipe$/, "Recipe", recipeView],
  [/^#\/compare$/, "Compare", compareView],
  [/^#\/reviews$/, "Review", reviewsView],
  [/^#\/reviews\/([\w-]+)$/, "Review", reviewView],
  [/^#\/playground$/, "Playground", builtOnce(playgroundView)],
  [/^#\/batches\/([\w-]+)$/, "Batch", batchView],
  [/^#\/batches\/([\w-]+)\/rows\/([1-9]\d{0,14})$/, "Row", rowView],
  [/^#\/jobs\/([\w-]+)$/, "Job", jobView],
  [/^/, "Not found", notFoundView],
];

const outlet = document.getElementById("view");
let visit = new AbortController();

/** So that a conversation survives a look at another view. */
function builtOnce(view) {
  let element;
  return () => (element ??= view());
}

function notFoundView() {
  return emptyState("There is no such page", h("a", { href: "#/" }, "Go to the overview"));
}

function showView() {
  visit.abort();
  visit = new AbortController();
  const [pattern, title, view] = ROUTES.find(([pattern]) => pattern.test(location.hash));
  document.title = `${title} · Promptmill`;
  outlet.replaceChildren(view(visit.signal, ...pattern.exec(location.hash).slice(1)));
  for (const link of document.querySelectorAll(".top nav a")) {
    link.ariaCurrent = link.text === title ? "page" : null;
  }
}

addEventListener("hashchange", () => {
  showView();
  scrollTo(0, 0);
  outlet.focus({ preventScroll: true });
});
startShell();
startMonitor();
showView();
