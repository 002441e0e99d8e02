// Try a prompt: a conversation, or raw text to continue.

import { ApiError } from "../../lib/api.js";
import { fill, h, onPress, patch } from "../../lib/dom.js";
import { switches } from "../../parts/blocks.js";
import { markInvalid } from "../../parts/fields.js";
import { errorSlot } from "../../parts/notices.js";
import { copyAsCurl } from "./copy.js";
import { generate } from "./generate.js";
import { playgroundSettings } from "./settings.js";
import { transcriptPane } from "./transcript.js";
import { usageLine } from "./usage.js";

const MODES = {
  chat: {
    label: "Chat",
    path: "v1/chat/completions",
    placeholder: "Message. Enter sends it.",
  },
  raw: { label: "Completion", path: "v1/completions", placeholder: "Text to continue. Ctrl+Enter sends." },
};

export function playgroundView() {
  const errors = errorSlot();
  const settings = playgroundSettings();
  const transcript = transcriptPane();
  const modes = h("div.switches", { role: "group", "aria-label": "Mode" });
  const usage = h("div.usage", { role: "status" });
  const input = h("textarea", { rows: 2, dir: "auto", "aria-label": "Prompt", onkeydown: sendOnEnter });
  const sendOrStop = h("button.primary", { onclick: () => (running ? running.abort() : send()) }, "Send");
  const copy = h("button.small", { onclick: () => reporting(copyRequest) }, "Copy as curl");
  let mode, history, lastRequest, running;

  function reset(newMode = mode) {
    running?.abort();
    [mode, history, lastRequest] = [newMode, [], null];
    setRunning(null);
    patch(
      modes,
      switches(
        "mode",
        Object.entries(MODES).map(([name, { label }]) => [name, label]),
        mode,
      ),
    );
    input.placeholder = MODES[mode].placeholder;
    settings.showForChat(mode === "chat");
    transcript.clear(mode);
    fill(usage);
    errors.show(null);
  }

  function setRunning(controller) {
    running = controller;
    sendOrStop.textContent = running ? "Stop" : "Send";
  }

  function requestFor(text) {
    const { system, ...fields } = settings.read();
    const messages = [
      ...(system ? [{ role: "system", content: system }] : []),
      ...history,
      { role: "user", content: text },
    ];
    return { ...fields, ...(mode === "chat" ? { messages } : { prompt: text }), stream: true };
  }

  async function reporting(action) {
    errors.show(null);
    markInvalid(settings.element, null);
    try {
      await action();
    } catch (error) {
      errors.show(error);
      markInvalid(settings.element, error);
    }
  }

  function send() {
    if (!running && input.value.trim()) reporting(() => exchange(input.value));
  }

  async function exchange(text) {
    const request = (lastRequest = requestFor(text));
    const turn = mode === "chat" ? transcript.addTurn(text) : transcript.startCompletion(text);
    const controller = new AbortController();
    setRunning(controller);
    if (mode === "chat") input.value = "";
    const { content, job, error } = await generate(MODES[mode].path, request, controller.signal, turn.add);
    if (running !== controller) return; // reset meanwhile
    setRunning(null);
    if (job?.usage?.completion_tokens || turn.hasText()) {
      turn.end(job);
      history.push({ role: "user", content: text }, { role: "assistant", content });
      fill(usage, job?.usage && usageLine(job));
    } else {
      turn.remove();
      input.value ||= text;
    }
    if (error?.code === "context_length_exceeded" && mode === "chat") error.message += " Reset clears earlier turns.";
    if (error) throw error;
  }

  /** What Send would send or, with nothing typed, what it last sent. */
  function copyRequest() {
    const request = input.value.trim() ? requestFor(input.value) : lastRequest;
    if (!request) throw new ApiError({ message: "Write a prompt first; then there is a request to copy." });
    return copyAsCurl(copy, MODES[mode].path, request);
  }

  function sendOnEnter(event) {
    if (event.key === "Escape") running?.abort();
    const sends = event.ctrlKey || event.metaKey || (mode === "chat" && !event.shiftKey);
    if (event.key !== "Enter" || event.isComposing || !sends) return;
    event.preventDefault();
    send();
  }

  onPress(modes, "mode", (chosen) => chosen !== mode && reset(chosen));
  reset("chat");
  const tools = h("div.actions", copy, h("button.small", { onclick: () => reset() }, "Reset"));
  const composer = h("div.stack.composer", errors.element, h("div.compose", input, sendOrStop), usage);
  return h(
    "div.stack",
    h("header.page-head", h("h1", "Playground")),
    h(
      "div.playground",
      h("div.card.conversation", h("header", modes, tools), transcript.element, composer),
      settings.element,
    ),
  );
}
