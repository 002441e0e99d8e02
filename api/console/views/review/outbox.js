// Answers on their way to the service. Each stays in local storage until the service has stored it, so a reload, a
// closed tab or an outage loses none. Sending one twice changes nothing, so any tab may send any of them.

import { get, post } from "../../lib/api.js";

const RETRY_MS = 1000;
// The service's own codes. A proxy's 404 or 403 may pass, and must not cost an answer.
const REFUSALS = ["invalid_value", "review_not_found"];

const prefixOf = (reviewId) => `promptmill.answer.${reviewId}.`;
let added = 0;

/** In the order in which they were given. One with a `rival`, the answer that its row had, waits for the user. */
export function keptAnswers(reviewId) {
  const places = Object.keys(localStorage).filter((place) => place.startsWith(prefixOf(reviewId)));
  return places.sort().flatMap((place) => JSON.parse(localStorage.getItem(place)) ?? []);
}

/** `onStored` gets the review. `onChange` gets the error that holds the answers up, or null. */
export function outbox(reviewId, { onStored, onRefused, onChange }) {
  const path = `v1/reviews/${reviewId}/answers`;
  const unsent = () => keptAnswers(reviewId).filter((answer) => !answer.rival);
  const keep = (answer) => localStorage.setItem(answer.place, JSON.stringify(answer));
  const drop = (answer) => localStorage.removeItem(answer.place);
  let sending = Promise.resolve();

  async function send(answer) {
    const { row_key, label, skip, replaces } = answer;
    try {
      const review = await post(path, { row_key, label, skip, replaces });
      drop(answer);
      onStored(review);
    } catch (error) {
      const isTaken = error.code === "already_answered";
      if (isTaken && label) keep({ ...answer, rival: (await get(`${path}/${row_key}`)).label });
      else if (isTaken || REFUSALS.includes(error.code)) drop(answer);
      else throw error;
      onRefused(answer, isTaken ? null : error);
    }
  }

  async function sendAll() {
    for (let answer; (answer = unsent()[0]);) {
      const error = await send(answer).catch((caught) => caught);
      onChange(error ?? null);
      if (error) await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
    onChange(null);
  }

  /** Resolves once none is left. It goes on when the user leaves the view. */
  const flush = () => (sending = sending.then(sendAll));

  function add(answer) {
    const order = `${Date.now()}.${String(++added).padStart(9, "0")}.${Math.random()}`;
    keep({ ...answer, place: prefixOf(reviewId) + order });
    flush();
  }

  /** Of an answer with a rival. */
  function settle(place, isReplacing) {
    const answer = JSON.parse(localStorage.getItem(place));
    if (answer && isReplacing) keep({ ...answer, rival: null, replaces: answer.rival });
    else if (answer) drop(answer);
    flush();
  }

  flush();
  return { add, flush, settle, unsent, conflicts: () => keptAnswers(reviewId).filter((answer) => answer.rival) };
}
