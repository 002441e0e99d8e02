// A job in full: a batch's row or a job of its own.

import { h } from "../lib/dom.js";
import { count, counted, duration, moment, rate, UNKNOWN } from "../lib/format.js";
import { asText } from "../lib/json.js";
import { facts, userText } from "./blocks.js";
import { notice } from "./notices.js";

const SHOWN_TEXTS = 20;

/** The part of a request that tells it from the others: the prompt, the last message, or the first text. */
export function promptOf(request) {
  return asText(request.messages?.at(-1).content ?? request.prompt ?? request.texts?.[0] ?? "");
}

/** What an encoder made of a job's texts, in a few words. */
export function encodingText({ tokens, errors, too_long: tooLong, dimensions }) {
  const done = tokens.length - errors.length;
  return [
    dimensions ? `${counted(done, "vector")} of ${count(dimensions)} dimensions` : `${counted(done, "text")} scored`,
    tooLong.length > 0 && `${count(tooLong.length)} over the model's length`,
    errors.length > 0 && `${count(errors.length)} failed`,
  ]
    .filter(Boolean)
    .join(", ");
}

function textPassages({ texts, pairs }) {
  const others = texts.length - SHOWN_TEXTS;
  return [
    texts
      .slice(0, SHOWN_TEXTS)
      .map((text, index) => [userText(text, `text ${index + 1}`), pairs && userText(pairs[index], "paired with")]),
    others > 0 && h("p.muted", `And ${counted(others, "more text")}`),
  ];
}

export function promptPassages(request) {
  if (request.texts) return textPassages(request);
  if (request.messages) {
    return request.messages.flatMap(({ role, content, tool_calls: calls }) => [
      (content || !calls) && userText(content, role),
      ...callPassages(calls, `${role} calls`),
    ]);
  }
  return request.prompt !== undefined && userText(asText(request.prompt), "prompt");
}

export function callText({ function: { name, arguments: given } }) {
  return `${name}(${given})`;
}

/** Why an ended choice has neither text nor calls, or null if it has some. */
export function whyEmpty({ text, reasoning, tool_calls: calls, finish_reason: ending, label_logprobs: weights }) {
  if (!ending || text.trim() || calls?.length || weights) return null;
  if (ending === "cancelled") return "Stopped before any answer";
  if (ending === "length") return `Empty answer: ${reasoning ? "the reasoning" : "blank space"} used all the tokens`;
  return `Empty answer: the model ended ${reasoning ? "with its reasoning" : "at once"}, or began with a stop string`;
}

/** The tokens that were the job's work: those that it wrote, or for an encoder read. */
export function workTokens({ usage, encoding }) {
  return encoding ? usage.prompt_tokens : usage?.completion_tokens;
}

/** `streamed` is what each choice has so far, for a job that has not ended. */
export function jobDetails(job, streamed = []) {
  const answers = job.choices.length ? job.choices : streamed;
  const settings = Object.entries(job.request).filter(
    ([name]) => !["prompt", "messages", "texts", "pairs"].includes(name),
  );
  const asFacts = (entries) => facts(entries.map(([name, value]) => [name, asText(value)]));
  return h(
    "div.stack",
    job.error && notice("bad", job.error.message),
    promptPassages(job.request),
    h(
      "div.stack.answers",
      answers.map((choice, index) => answerPassages(choice, answers.length > 1 ? ` ${index + 1}` : "")),
    ),
    job.encoding && userText(encodingText(job.encoding), "result"),
    facts(measurements(job)),
    job.fields && h("details", h("summary", "Input row"), asFacts(Object.entries(job.fields))),
    settings.length > 0 && h("details", h("summary", "Settings"), asFacts(settings)),
  );
}

function answerPassages(choice, number) {
  const { text, reasoning, tool_calls: calls } = choice;
  const reason = whyEmpty(choice);
  return [
    reasoning && userText(reasoning, `reasoning${number}`),
    (text || !calls?.length) && userText(reason ? h("em.muted", reason) : text, `answer${number}`),
    callPassages(calls, `answer${number} calls`),
  ];
}

function callPassages(calls, label) {
  return (calls ?? []).map((call) => userText(h("span.mono", callText(call)), label));
}

function measurements(job) {
  const { usage, timings } = job;
  if (job.request.texts) {
    return [
      ["Tokens read", count(usage?.prompt_tokens)],
      ["Tokens a second", rate(timings?.tokens_per_s)],
      ["Queued for", duration(timings?.queue_s)],
      ["Reading the texts", duration(timings?.prefill_s)],
      ...origin(job),
    ];
  }
  const endings = job.choices.map((choice) => (choice.closed_early ? "closed early" : choice.finish_reason));
  return [
    ["Finish reason", [...new Set(endings)].join(", ") || UNKNOWN],
    ["Prompt tokens", usage ? `${count(usage.prompt_tokens)} (${count(usage.cached_tokens)} cached)` : UNKNOWN],
    ["Answer tokens", count(usage?.completion_tokens)],
    ...(usage?.reasoning_tokens ? [["Of those, reasoning", count(usage.reasoning_tokens)]] : []),
    ["Tokens a second", rate(timings?.tokens_per_s)],
    ["Queued for", duration(timings?.queue_s)],
    ["Reading the prompt", duration(timings?.prefill_s)],
    ["Writing the answer", duration(timings?.decode_s)],
    ["Seed", asText(job.seed)],
    ...origin(job),
  ];
}

function origin(job) {
  return [
    ["Model", job.model],
    ["Kernel", job.kernel ? `${job.precision}, ${job.kernel}` : UNKNOWN],
    ["Attempt", count(job.attempt)],
    ["Created", moment(job.created_at)],
  ];
}
