// What the buttons of a review do. Each action takes the review's path, and the review.

import { get, post, send } from "../../lib/api.js";
import { busyButton, h } from "../../lib/dom.js";
import { counted, withoutEnding } from "../../lib/format.js";
import { download } from "../../lib/transfer.js";
import { openDialog } from "../../parts/dialogs.js";
import { errorSlot, notice } from "../../parts/notices.js";

export const REVIEW_ACTIONS = { download: saveAnswers, label: labelAllRows, remove };

const visitKey = crypto.getRandomValues(new Uint32Array(4)).join("-");
let startedBatches = 0;

function saveAnswers(path, { name }) {
  return download(`${path}/answers`, {}, `${withoutEnding(name)}.review.csv`, new AbortController().signal, () => {});
}

/** Pressing again after a lost reply finds the same batch. */
async function labelAllRows(path, { revision }) {
  const headers = { "Idempotency-Key": `${visitKey} ${startedBatches} ${revision}` };
  const batch = await post(`${path}/batch`, undefined, { headers });
  startedBatches += 1;
  location.hash = `#/batches/${batch.id}`;
}

/** The service deletes no more answers than the dialog has named. */
async function remove(path) {
  const review = await get(path);
  const { answers } = review;
  const errors = errorSlot();
  const button = (selector, label, action) => busyButton(selector, label, () => action().catch(fail));
  const fail = (error) => {
    const message = "Its answers have changed in another tab, so nothing was deleted. Close this, and look again.";
    errors.show(error.code === "review_has_answers" ? { message } : error);
  };
  async function agree() {
    await send("DELETE", path, { query: { answers } });
    location.hash = "#/reviews";
  }
  openDialog(
    "Delete this review?",
    answers > 0
      ? notice("warn", `It holds ${counted(answers, "answer")}, which cannot be brought back.`)
      : h("p.muted", "It holds no answers."),
    errors.element,
    h(
      "div.actions",
      answers > 0 && button("button", "Download them first", () => saveAnswers(path, review)),
      button("button.danger", answers > 0 ? `Delete ${counted(answers, "answer")}` : "Delete review", agree),
    ),
  );
}
