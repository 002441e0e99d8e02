// One mode's turns, and the box in which the next is written.

import { ApiError } from "../../lib/api.js";
import { fill, h, patch } from "../../lib/dom.js";
import { waitFor, watchMonitor } from "../../lib/monitor.js";
import { inFormTerms, markInvalid } from "../../parts/fields.js";
import { keepForm } from "../../parts/kept-form.js";
import { errorSlot, notice } from "../../parts/notices.js";
import { answerBlock } from "./answer.js";
import { copyAsCurl } from "./copy.js";
import { generate } from "./generate.js";
import { transcriptPane } from "./transcript.js";
import { usageLine } from "./usage.js";

export function conversationPane({ label, isChat, path, placeholder, invitation }, settings, draft) {
  const errors = errorSlot();
  const transcript = transcriptPane(invitation);
  const usage = h("div.usage", { role: "status" });
  const waiting = h("div.slot", { role: "status" });
  const box = { rows: 2, dir: "auto", placeholder, "aria-label": "Prompt", onkeydown: sendOnEnter };
  const input = h("textarea", box, draft);
  const sendOrStop = h("button.primary", { onclick: press }, "Send");
  let history = [];
  let openCalls = null; // the last answer's, until their results are sent
  let last = null; // { request, seed }
  let running = null;

  function reset() {
    running?.abort();
    setRunning(null);
    [history, openCalls, last] = [[], null, null];
    transcript.clear();
    fill(usage);
    errors.show(null);
  }

  function setRunning(controller) {
    running = controller;
    sendOrStop.textContent = running ? "Stop" : "Send";
    showWait();
  }

  function showWait() {
    const wait = running && waitFor(last.request.model);
    patch(waiting, wait && notice("warn", wait));
  }

  /** What Send would send, and the messages in it that are new. Null if nothing is typed. */
  function drafted() {
    const text = input.value.trim() && input.value;
    const added = [...(openCalls?.results() ?? []), ...(text ? [{ role: "user", content: text }] : [])];
    if (!added.length) return null;
    const { system, ...fields } = settings.read({ answersCalls: !text });
    const messages = [...(system ? [{ role: "system", content: system }] : []), ...history, ...added];
    return { text, added, request: { ...fields, ...(isChat ? { messages } : { prompt: text }) } };
  }

  async function reporting(action) {
    errors.show(null);
    markInvalid(settings.element, null);
    try {
      await action();
    } catch (error) {
      errors.show({ code: error.code, message: inFormTerms(settings.element, error.message) });
      markInvalid(settings.element, error);
    }
  }

  function send() {
    if (running) return;
    reporting(() => {
      const next = drafted();
      if (next) return exchange(next);
      if (openCalls) throw new ApiError({ message: "Type each call's result, or a message." });
    });
  }

  async function exchange({ text, added, request }) {
    // Drawn here, so that a command copied at any moment repeats the answer.
    const seed = request.seed ?? crypto.getRandomValues(new Uint32Array(1))[0];
    const answer = answerBlock(isChat ? "" : text, transcript.following);
    const turn = h("div.stack", isChat && text && h("div.text.asked", { dir: "auto" }, text), answer.element);
    const controller = new AbortController();
    const before = { last, usage: [...usage.childNodes], turns: isChat ? [] : transcript.clear() };
    last = { request, seed };
    if (isChat) input.value = "";
    if (openCalls?.element.contains(document.activeElement)) input.focus(); // its button is about to be hidden
    transcript.add(turn);
    fill(usage);
    openCalls?.setOpen(false);
    setRunning(controller);

    const { choice, job, error } = await generate(path, { ...request, seed }, controller.signal, answer.show);
    if (running !== controller) return; // reset meanwhile
    setRunning(null);
    if (job?.status === "completed" || choice.text || choice.reasoning || choice.tool_calls?.length) {
      // A call that was cut off cannot be answered, nor shown to the model again.
      const calls = (job?.status === "completed" && choice.tool_calls) || [];
      openCalls = answer.end(choice, job?.usage, calls, send);
      const content = choice.text.replaceAll("\0", "\ufffd"); // a model can write a NUL, which no request may hold
      const reply = { role: "assistant", content, ...(calls.length && { tool_calls: calls }) };
      if (isChat) history.push(...added, reply);
      fill(usage, job?.usage && usageLine(job));
    } else {
      turn.remove();
      before.turns.forEach(transcript.add);
      fill(usage, before.usage);
      last = before.last;
      openCalls?.setOpen(true);
      if (isChat && text) input.setRangeText(input.value ? `${text}\n` : text, 0, 0, input.value ? "preserve" : "end");
    }
    if (error?.code === "context_length_exceeded" && isChat) error.message += " Reset clears earlier turns.";
    if (error) throw error;
  }

  /** What Send would send or, with nothing new typed, the request of the answer on screen. */
  function copyRequest(button) {
    const request = drafted()?.request ?? last?.request;
    if (!request) throw new ApiError({ message: "Write a prompt first; then there is a request to copy." });
    const wasSent = JSON.stringify(request) === JSON.stringify(last?.request);
    return copyAsCurl(button, path, wasSent ? { ...request, seed: last.seed } : request);
  }

  function press({ detail: clickCount }) {
    if (clickCount > 1) return; // the second half of a double click would undo the first
    if (running) running.abort();
    else send();
  }

  function sendOnEnter(event) {
    const sends = event.ctrlKey || event.metaKey || (isChat && !event.shiftKey);
    if (event.key !== "Enter" || event.isComposing || !sends) return;
    event.preventDefault();
    send();
  }

  const composer = h("div.stack.composer", errors.element, waiting, h("div.compose", input, sendOrStop), usage);
  keepForm(label, composer);
  watchMonitor(showWait);
  return {
    element: h("div.pane", transcript.element, composer),
    reset,
    stop: () => running?.abort(),
    typed: () => input.value,
    copyRequest: (button) => reporting(() => copyRequest(button)),
  };
}
