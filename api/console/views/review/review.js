// A review: one row at a time, beside what the answers have taught. The next row is at hand, and waits for no reply.

import { get, post } from "../../lib/api.js";
import { h, onPress, patch } from "../../lib/dom.js";
import { counted, excerpt } from "../../lib/format.js";
import { poll } from "../../lib/poll.js";
import { card } from "../../parts/blocks.js";
import { emptyState, errorSlot, loading, notFound, notice, withCode } from "../../parts/notices.js";
import { REVIEW_ACTIONS } from "./actions.js";
import { outbox } from "./outbox.js";
import { answerLists, progressParts, reviewHead } from "./progress.js";
import { rowCard } from "./row-card.js";

export function reviewView(signal, id) {
  const path = `v1/reviews/${id}`;
  const [errors, actionErrors] = [errorSlot(), errorSlot()];
  const [head, notices] = [h("div", loading()), h("div.stack.slot", { role: "status" })];
  const [progress, lists] = [h("div.stack.padded"), h("div.stack")];
  const asked = rowCard(signal, {
    answer: (label) => give({ label }),
    skip: () => give({ skip: true }),
    undo: () => attempt(() => takeBack(given.at(-1))),
    addLabel: (label) => attempt(() => addLabel(label)),
  });
  const body = h("div.review", { hidden: true }, h("div.stack", asked.element, lists), card("Learner", null, progress));
  let given = []; // in this visit, the latest last
  const passed = new Set(); // the keys of rows that were answered here, until the service no longer offers them
  let [review, current, delay, vectorsBatch] = [null, null, null, null];
  let isChanging = false;

  const answers = outbox(id, {
    onStored: accept,
    onChange(error) {
      delay = error;
      draw();
    },
    onRefused(answer, error) {
      given = given.filter((own) => own.row_key !== answer.row_key);
      if (error) actionErrors.show(error);
      refreshNow();
    },
  });

  /** Replies can overtake each other. */
  function accept(found) {
    if (found.revision >= (review?.revision ?? 0)) review = found;
    const isOffered = (key) => review.next_rows.some((row) => row.row_key === key);
    for (const key of passed) if (!isOffered(key)) passed.delete(key);
    // Another tab has answered it. In front of the user it stays, or a key that is on its way would hit the next row.
    if (!document.hasFocus() && !isOffered(current?.row_key)) current = null;
    draw();
  }

  function give(answer) {
    if (!current || isChanging) return;
    const own = { row_key: current.row_key, text: excerpt(current.text, 120), ...answer };
    try {
      answers.add(own);
    } catch (error) {
      return actionErrors.show({ message: `The browser cannot keep the answer: ${error.message}` });
    }
    passed.add(own.row_key);
    given.push({ ...own, row: current });
    actionErrors.show(null);
    current = null;
    draw();
  }

  async function allStored() {
    if (delay) throw delay;
    await answers.flush();
  }

  async function takeBack(answer) {
    if (!answer) return;
    await allStored();
    const found = await post(`${path}/answers`, { row_key: answer.row_key, replaces: answer.label });
    given = given.filter((own) => own.row_key !== answer.row_key);
    passed.delete(answer.row_key);
    current = answer.row ?? found.next_rows.find((row) => row.row_key === answer.row_key) ?? current;
    accept(found);
    if (current) asked.show(current, review);
  }

  async function addLabel(label) {
    accept(await post(`${path}/labels`, { label }));
    isChanging = false;
    if (review.labels.includes(label)) give({ label });
    else if (current) asked.show(current, review); // it has the label in another spelling
  }

  /** One at a time, and no row is answered meanwhile. */
  async function attempt(action) {
    if (isChanging) return;
    isChanging = true;
    actionErrors.show(null);
    await action().catch(actionErrors.show);
    isChanging = false;
    draw();
  }

  function draw() {
    if (!review || signal.aborted) return;
    const unsent = answers.unsent();
    if (!current) {
      const isAnswered = ({ row_key: key }) => passed.has(key) || unsent.some((answer) => answer.row_key === key);
      current = review.next_rows.find((row) => !isAnswered(row));
      if (current) asked.show(current, review);
      else asked.showNone(whyNoRow(review, unsent.length, vectorsBatch));
    }
    asked.allowUndo(given.length > 0 && !delay);
    patch(head, reviewHead(review));
    patch(progress, progressParts(review));
    patch(lists, answerLists(review));
    patch(
      notices,
      delay &&
        notice(
          "warn",
          `Not stored yet: ${counted(unsent.length, "answer")}. This browser keeps them, and sends them once the service is back.`,
        ),
      review.problem && notice("bad", `No more rows can be chosen. ${review.problem}`),
      answers.conflicts().map(conflictNotice),
    );
  }

  async function refresh() {
    const found = await get(path, { signal });
    const isHeldUp = !current && found.vectors_batch_id;
    vectorsBatch = isHeldUp ? await get(`v1/batches/${found.vectors_batch_id}`, { signal }).catch(() => null) : null;
    body.hidden = false;
    accept(found);
  }

  function report(error) {
    if (error?.code !== "review_not_found") return errors.showOfPoll(error);
    [review, current, body.hidden] = [null, null, true];
    patch(head, notFound(error));
  }

  const refreshNow = poll(refresh, { everyMs: 1000, signal, report });
  onPress(head, "action", (name) => attempt(() => allStored().then(() => REVIEW_ACTIONS[name](path, review))));
  onPress(notices, "replace", (place) => answers.settle(place, true));
  onPress(notices, "keep", (place) => answers.settle(place, false));
  onPress(lists, "back", (answer, { detail: clickCount }) => {
    if (clickCount < 2) attempt(() => takeBack(JSON.parse(answer)));
  });
  return h("div.stack", errors.element, head, actionErrors.element, notices, body);
}

function conflictNotice({ text, label, rival, place }) {
  return h(
    "div.stack.notice.warn",
    h("p", `Another tab had answered this row “${rival}”: `, h("bdi", text)),
    h(
      "div.actions",
      h("button.small", { type: "button", "data-replace": place }, `Replace it with “${label}”`),
      h("button.small", { type: "button", "data-keep": place }, `Keep “${rival}”`),
    ),
  );
}

function whyNoRow({ status, rows }, unsent, vectorsBatch) {
  if (status === "finished" && !unsent) return emptyState("No row is left", "Every text has been answered or skipped.");
  if (vectorsBatch?.stall) return emptyState("Waiting for vectors", withCode(vectorsBatch.stall.message));
  const doing = rows === null ? "Reading the file…" : vectorsBatch ? "Making vectors…" : "Choosing the next rows…";
  return h("p.empty.loading", doing);
}
